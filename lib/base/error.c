#include "lib/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

static enum error_kind kind_of(int code)
{
    static const int codes[ERROR_KINDS] = {
        [ERROR_INVALID] = EINVAL,   [ERROR_NOT_PERMITTED] = EPERM, [ERROR_BUSY] = EAGAIN,
        [ERROR_DUPLICATE] = EEXIST, [ERROR_NOT_FOUND] = ESRCH,     [ERROR_EXPIRED] = ESTALE,
    };

    for (enum error_kind kind = 0; kind < ERROR_KINDS; kind++)
        if (codes[kind] == code)
            return kind;
    return ERROR_FAULT;
}

/* Formats into a copy first, so that a caller may quote the error's own message. */
static int record(struct error *err, int code, const char *cause, const char *format, va_list list)
{
    struct error made = { .code = code > 0 ? code : EIO };

    made.kind = cause && code != EAGAIN ? ERROR_FAULT : kind_of(code);
    vsnprintf(made.message, sizeof(made.message), format, list);
    if (cause) {
        size_t length = MIN(strlen(made.message), sizeof(made.message) - 64);
        snprintf(made.message + length, sizeof(made.message) - length, ": %s", cause);
    }
    *err = made;
    return -made.code;
}

int error_set(struct error *err, int code, const char *format, ...)
{
    va_list list;

    va_start(list, format);
    int r = record(err, code, NULL, format, list);
    va_end(list);
    return r;
}

int error_system(struct error *err, int code, const char *format, ...)
{
    va_list list;

    va_start(list, format);
    int r = record(err, code, strerrordesc_np(code), format, list);
    va_end(list);
    return r;
}

int error_of_kind(struct error *err, enum error_kind kind)
{
    err->kind = kind;
    return -err->code;
}
