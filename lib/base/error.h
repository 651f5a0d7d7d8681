/* A failure is a negative errno, with a kind and a sentence for people attached where it happened.
 */
#pragma once

#include "lib/base/util.h"

/* What a caller is told: each is an error on the wire. */
enum error_kind {
    ERROR_FAULT,         /* the supervisor's or the host's; any code but these: */
    ERROR_INVALID,       /* EINVAL */
    ERROR_NOT_PERMITTED, /* EPERM */
    ERROR_BUSY,          /* EAGAIN */
    ERROR_DUPLICATE,     /* EEXIST */
    ERROR_NOT_FOUND,     /* ESRCH */
    ERROR_EXPIRED,       /* ESTALE */
    /* No code gives these; see error_of_kind. */
    ERROR_NO_SESSION,
    ERROR_NO_FILE,
    ERROR_IS_FOLDER,
    ERROR_NOT_FOLDER,
    ERROR_FILE_DENIED,
    ERROR_FILE_FAILED,
    ERROR_PORT_CLOSED,
    ERROR_NO_STAGE,
    ERROR_KINDS,
};

struct error {
    enum error_kind kind;
    int code;           /* a positive errno */
    char message[1024]; /* may quote foreign bytes: pass it through text_printable to show it */
};

/* Both return the negated code. error_set is for a refusal of our own, whose code gives its kind.
 * error_system is for a system call that failed, and appends ": " and the text for `code`. That is
 * never the request's fault: its kind is ERROR_BUSY for EAGAIN and ERROR_FAULT otherwise. */
int error_set(struct error *err, int code, const char *format, ...) PRINTF(3);
int error_system(struct error *err, int code, const char *format, ...) PRINTF(3);

/* Gives an error that has been set another kind, and returns its negated code. */
int error_of_kind(struct error *err, enum error_kind kind);
