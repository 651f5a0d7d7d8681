/* Varlink messages, as the supervisor reads and writes them. */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>

#define VARLINK_INTERFACE "io.tooljail.Supervisor"
#define VARLINK_MESSAGE_MAX (64 * MIB)
#define VARLINK_DEPTH_MAX 32
#define LABELS_MAX 32
#define LABEL_KEY_MAX 64
#define LABEL_VALUE_MAX 256
#define VARLINK_VALUES_MAX 300000
#define VARLINK_BYTES_MAX (16 * MIB) /* in one Bytes */

struct varlink_call {
    json_t *message; /* owns the rest */
    const char *method;
    json_t *parameters; /* may be NULL */
    bool more, oneway, upgrade;
    size_t size; /* of its text */
};

/* `text` is one message without its NUL. Fails with EINVAL. */
int varlink_parse(const char *text, size_t size, struct varlink_call *ret_call, struct error *err);

/* The short name of an error on the wire, and the whole error reply. */
const char *varlink_error_name(const struct error *err);
json_t *varlink_error(const struct error *err);

/* A JSON string from foreign bytes, by way of text_printable. */
json_t *varlink_printable(const char *text);

/* Sets "text" or "base64" in `object`. */
void varlink_set_bytes(json_t *object, const void *data, size_t size);

/* Reads them back from an object whose fields were checked. The caller frees *ret_data, which is
 * NULL if neither is there. `remedy` ends the refusal of too many. */
int varlink_get_bytes(const json_t *object, const char *remedy, char **ret_data, size_t *ret_size,
                      struct error *err);
