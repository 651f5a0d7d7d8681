#include "client/base/own_places.h"

#include "lib/base/layout.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_LINK "supervisor.link"
#define ELSEWHERE "set XDG_STATE_HOME to a folder of yours"

/* A link does not count: whoever made it could turn it elsewhere. */
static bool is_private(const char *folder)
{
    struct stat status;

    return lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           (status.st_mode & ACCESSPERMS) == S_IRWXU;
}

static int make_folders(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        int r = mkdir(path, 0700) < 0 && errno != EEXIST ? -errno : 0;
        *slash = '/';
        if (r < 0)
            return r;
    }
    return mkdir(path, 0700) < 0 && errno != EEXIST ? -errno : 0;
}

char *own_state_folder(bool make, struct error *err)
{
    AUTO_FREE char *named = layout_state_dir();
    struct stat status, link;

    int r = make && access(named, F_OK) < 0 ? make_folders(named) : 0;
    AUTO_FREE char *real = r < 0 ? NULL : realpath(named, NULL);
    if (!real || stat(real, &status) < 0 || lstat(named, &link) < 0) {
        int code = r < 0 ? -r : errno;
        error_set(err, code, "cannot keep your supervisor's receipts in %s: %s; " ELSEWHERE, named,
                  strerror(code));
        return NULL;
    }
    if (status.st_uid != geteuid() || link.st_uid != geteuid()) {
        error_set(err, EPERM, "%s is not your own; " ELSEWHERE, named);
        return NULL;
    }
    if (status.st_mode & (S_IWGRP | S_IWOTH)) {
        error_set(err, EPERM, "others can write to %s; run `chmod 700` on it, or " ELSEWHERE, real);
        return NULL;
    }
    return must_strdup(real);
}

/* FNV-1a. Each state folder has a supervisor, and so a socket, of its own. */
static uint64_t hash(const char *text)
{
    uint64_t sum = UINT64_C(0xcbf29ce484222325);

    for (; *text; text++)
        sum = (sum ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    return sum;
}

static char *socket_in(const char *parent, const char *name, const char *state)
{
    AUTO_FREE char *real = realpath(parent, NULL);

    if (!real)
        return NULL;

    AUTO_FREE char *folder = must_printf("%s/%s", real, name);
    AUTO_FREE char *socket = must_printf("%s/%012jx", folder, (uintmax_t)(hash(state) >> 16));
    if (strlen(socket) >= sizeof((struct sockaddr_un){ 0 }.sun_path))
        return NULL;
    mkdir(folder, 0700);
    return is_private(folder) && access(folder, W_OK) == 0 ? must_strdup(socket) : NULL;
}

/* Without the sticky bit, anyone could put another folder in the place of the user's. */
static bool keeps_users_apart(const char *folder)
{
    struct stat status;

    return stat(folder, &status) == 0 && (status.st_uid == 0 || status.st_uid == geteuid()) &&
           ((status.st_mode & S_ISVTX) || !(status.st_mode & (S_IWGRP | S_IWOTH)));
}

/* `su` leaves another user's XDG_RUNTIME_DIR, and anyone can take the name in /tmp first. */
char *own_socket_choose(const char *state, struct error *err)
{
    const char *variable = getenv("XDG_RUNTIME_DIR");
    AUTO_FREE char *runtime = variable && variable[0] == '/' ? realpath(variable, NULL) : NULL;
    AUTO_FREE char *name = must_printf("tooljail-%u", geteuid());
    char *socket = runtime && is_private(runtime) ? socket_in(runtime, "tooljail", state) : NULL;

    if (!socket && keeps_users_apart("/tmp"))
        socket = socket_in("/tmp", name, state);
    if (!socket)
        socket = socket_in(state, "run", state);
    if (!socket)
        error_set(err, EPERM,
                  "there is no place for your supervisor's socket; set XDG_RUNTIME_DIR to a folder "
                  "of yours, with mode 700 and a path of at most 85 bytes");
    return socket;
}

int own_socket_record(const char *state, const char *socket, struct error *err)
{
    AUTO_FREE char *link = must_printf("%s/" SOCKET_LINK, state);

    if ((unlink(link) < 0 && errno != ENOENT) || symlink(socket, link) < 0)
        return error_system(err, errno, "cannot make %s", link);
    return 0;
}

char *own_socket_recall(const char *state)
{
    AUTO_FREE char *link = must_printf("%s/" SOCKET_LINK, state);
    char socket[sizeof((struct sockaddr_un){ 0 }.sun_path)] = "";
    ssize_t size = readlink(link, socket, sizeof(socket));

    if (size <= 0 || (size_t)size == sizeof(socket) || !path_is_tidy(socket))
        return NULL;

    AUTO_FREE char *copy = must_strdup(socket);
    return is_private(dirname(copy)) ? must_strdup(socket) : NULL;
}
