/* A failure is a negative errno, with a sentence for people attached where it happened.
 *
 * On the wire the code picks the Varlink error: EINVAL InvalidRequest, EPERM NotPermitted,
 * EAGAIN Busy, EEXIST DuplicateId, ESRCH NoSuchCall, ESTALE CursorExpired, others Unavailable. */
#pragma once

#include "lib/base/util.h"

struct error {
    int code;           /* a positive errno */
    char message[1024]; /* may quote foreign bytes: pass it through text_printable to show it */
};

/* Both return the negated code. error_system appends ": " and the text for `code`. */
int error_set(struct error *err, int code, const char *format, ...) PRINTF(3);
int error_system(struct error *err, int code, const char *format, ...) PRINTF(3);
