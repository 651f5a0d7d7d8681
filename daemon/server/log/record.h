/* One line of the receipt log. docs/receipts.md describes the format. */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>

#define RECORD_VERSION 1
#define RECORD_ID_MAX 128
#define RECORD_HEAD_MAX 512                      /* all of a line but its receipt */
#define RECORD_MAX (128 * KIB + RECORD_HEAD_MAX) /* a receipt has no output in the log */

/* Ends a torn line so that it can never be read as a record, even if it lacks only its newline. */
#define RECORD_TORN_MARK " torn\n"

enum record_type {
    RECORD_BEGIN, /* a call may run; the receipt is what it gets if no END or VOID follows */
    RECORD_VOID,  /* it was refused after all */
    RECORD_END,   /* its receipt */
    RECORD_ID,    /* a chosen id whose END has been rotated away */
};

struct record {
    enum record_type type;
    uint64_t at_usec; /* since 1970 */
    uint64_t call;    /* joins a BEGIN to its END or VOID */
    uid_t uid;
    bool chosen; /* the caller chose the id */
    char id[RECORD_ID_MAX + 1];
    const char *receipt; /* JSON text without a NUL at its end, borrowed; or NULL */
    size_t receipt_size;
};

bool record_id_valid(const char *id);

/* Whether it says that a chosen id has been used. */
bool record_uses_id(const struct record *record);

/* Writes the line, with its newline. */
void record_print(const struct record *record, FILE *stream);

/* Reads the head of a NUL-terminated line, and leaves its receipt as text inside `line`. Fails with
 * EBADMSG for a torn or damaged line, and EPROTONOSUPPORT for a later version. */
int record_parse(const char *line, size_t size, struct record *ret_record);

/* Whether a line that is no record looks as a crash, a power cut or a full disk leaves one. */
bool record_is_torn(const char *line, size_t size);

/* A new object, or NULL if the record's receipt is missing or damaged. */
json_t *record_receipt(const struct record *record);
