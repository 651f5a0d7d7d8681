#include "daemon/server/wire/file_errors.h"

#include "helper/errands.h"

#include <string.h>

static const struct cause {
    int status;
    enum error_kind kind;
    const char *words; /* NULL: the usual ones */
} causes[] = {
    { ENOENT, ERROR_NO_FILE, "the jail has no such file or folder" },
    { EISDIR, ERROR_IS_FOLDER, "it is a folder" },
    { ENOTDIR, ERROR_NOT_FOLDER, "it, or a name above it, is not a folder" },
    { EACCES, ERROR_FILE_DENIED, "it is hidden or not granted, or its permissions forbid that" },
    { EPERM, ERROR_FILE_DENIED, NULL },
    { EROFS, ERROR_FILE_DENIED, "it is protected, or not granted for writing" },
    { EBUSY, ERROR_FILE_DENIED,
      "it is or holds a granted, protected or hidden path, which stays in its place" },
    { ENOTEMPTY, ERROR_FILE_FAILED,
      "the folder is not empty; \"recursive\" removes what it holds" },
    { EWOULDBLOCK, ERROR_FILE_FAILED, "it is not ready, or a process holds a lease on it" },
    { HELPER_SPECIAL_FILE, ERROR_FILE_FAILED, "it is a FIFO, a socket or a device" },
    { HELPER_TOO_LARGE, ERROR_FILE_FAILED,
      "it is larger than 16 MiB; ask with \"more\" or \"upgrade\"" },
    { HELPER_SIZELESS_TOO_LARGE, ERROR_FILE_FAILED,
      "it gives its size as 0, and does not end within 64 MiB" },
    { HELPER_TOO_DEEP, ERROR_FILE_FAILED, "its folders are nested more than 256 deep" },
    { HELPER_BROKEN_OFF, ERROR_FILE_FAILED, "the transfer was broken off" },
    { HELPER_NO_NAME, ERROR_INVALID, "the path has to end with a name, other than . and .." },
    { HELPER_BAD_FRAME, ERROR_INVALID, "a frame is larger than 1 MiB" },
};

static const char *usual_words(int status)
{
    const char *words = strerrordesc_np(status);

    return words ? words : "an unknown failure";
}

int file_error(struct error *err, int status, const char *verb, const char *path)
{
    struct cause cause = { .kind = ERROR_FILE_FAILED };

    for (size_t i = 0; i < ARRAY_LEN(causes); i++)
        if (causes[i].status == status)
            cause = causes[i];
    error_set(err, status, "cannot %s %.800s: %s", verb, path,
              cause.words ? cause.words : usual_words(status));
    return error_of_kind(err, cause.kind);
}

int port_error(struct error *err, int status, const char *port)
{
    if (status == ECONNREFUSED)
        error_set(err, status, "nothing in the session listens on port %s of 127.0.0.1 or ::1",
                  port);
    else
        error_set(err, status, "cannot connect to port %s in the session: %s", port,
                  usual_words(status));
    bool is_denied = status == EACCES || status == EPERM || status == ENOSYS;
    return error_of_kind(err, is_denied ? ERROR_NOT_PERMITTED : ERROR_PORT_CLOSED);
}
