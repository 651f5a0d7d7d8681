/* Copies into a session. No link on the host is followed: a tool may have planted it to be sent a
 * file that it cannot read. */
#include "client/cli/cp.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

static int cannot_read(struct copy *copy, const char *shown)
{
    return error_system(&copy->ask.err, errno, "cannot read %s", shown);
}

/* A failure sends no last frame, so the session's file stays as it was. */
static int send_frames(struct copy *copy, struct link *link, int fd, const char *shown)
{
    for (ssize_t n = 1; n != 0;) {
        n = conduit_fill(&copy->conduit, fd, SIZE_MAX);
        if (n < 0)
            return error_system(&copy->ask.err, (int)-n, "cannot read %s", shown);

        uint32_t length = htonl((uint32_t)n);
        int r = write_all(link_fd(link), &length, sizeof(length));
        if (r < 0 || conduit_empty(&copy->conduit, link_fd(link), (size_t)n) < 0)
            return link_lost(&copy->ask.err); /* that ends the whole copy */
    }
    return copy_conclude(copy, link);
}

static int send_file(struct copy *copy, int fd, const char *shown, const char *path, int mode)
{
    struct link *link = NULL;
    int r = copy_upgrade(copy, "WriteFile", path, mode, &link);

    if (r == 0)
        r = send_frames(copy, link, fd, shown);
    link_free(link);
    return r;
}

static bool is_target(struct copy *copy, int folder, const char *shown)
{
    AUTO_FREE char *mark = copy_draft_name();
    AUTO_FREE char *in_jail = copy_join(copy->top, mark);

    if (!copy_suspects(copy, shown) || copy_ask(copy, "MakeFolder", in_jail) < 0)
        return false;

    bool is_seen = faccessat(folder, mark, F_OK, 0) == 0;
    copy_ask(copy, "RemoveFile", in_jail);
    return is_seen;
}

static int send_found(struct copy *copy, int found, const char *shown, const char *path, int depth);

/* Takes `fd`. */
// NOLINTNEXTLINE(misc-no-recursion): at most CP_DEPTH_MAX deep
static int send_folder(struct copy *copy, int *fd, const char *shown, const char *path, int depth)
{
    AUTO_CLOSEDIR DIR *folder = must(fdopendir(fd_take(fd)));

    if (depth == CP_DEPTH_MAX)
        return error_set(&copy->ask.err, ELOOP, "left out what lies more than %d folders deep: %s",
                         CP_DEPTH_MAX, shown);
    if (depth > 0 && is_target(copy, dirfd(folder), shown))
        return copy_refuse_itself(copy, shown);

    int r = copy_ask(copy, "MakeFolder", path);
    while (r == 0) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry)
            return errno ? cannot_read(copy, shown) : 0;
        if (str_equal(entry->d_name, ".") || str_equal(entry->d_name, ".."))
            continue;

        AUTO_FREE char *from = copy_join(shown, entry->d_name);
        AUTO_FREE char *to = copy_join(path, entry->d_name);
        AUTO_CLOSE int found =
            openat(dirfd(folder), entry->d_name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        r = copy_go_on(copy, found < 0 ? cannot_read(copy, from)
                                       : send_found(copy, found, from, to, depth + 1));
    }
    return r;
}

/* `found` was opened with O_PATH, so that nothing but a file or a folder is ever really opened. */
// NOLINTNEXTLINE(misc-no-recursion)
static int send_found(struct copy *copy, int found, const char *shown, const char *path, int depth)
{
    AUTO_FREE char *again = must_printf("/proc/self/fd/%d", found);
    struct stat status;

    if (fstat(found, &status) < 0)
        return cannot_read(copy, shown);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return error_set(&copy->ask.err, EINVAL,
                         "left out %s: only files and folders can be copied into a session; for "
                         "more, pipe tar into `tooljail run --session`",
                         shown);

    AUTO_CLOSE int fd = open(again, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return cannot_read(copy, shown);
    if (S_ISDIR(status.st_mode))
        return send_folder(copy, &fd, shown, path, depth);
    return send_file(copy, fd, shown, path, (int)(status.st_mode & 0777));
}

int copy_in(struct copy *copy, const char *local, const char *path)
{
    struct stat status;

    signal(SIGPIPE, SIG_IGN);
    if (str_equal(local, "-"))
        return send_file(copy, STDIN_FILENO, "stdin", path, -1);

    AUTO_CLOSE int found = copy_resolve(copy, local);
    if (found < 0)
        return found;

    int r = copy_ask(copy, "StatFile", path);
    if (r < 0 && copy->ask.err.kind != ERROR_NO_FILE)
        return r;

    const char *kind =
        json_string_value(json_object_get(json_object_get(copy->ask.reply, "file"), "kind"));
    bool into_folder = kind && str_equal(kind, "folder");
    if (!into_folder && copy_ends_in_slash(path) && fstat(found, &status) == 0 &&
        !S_ISDIR(status.st_mode))
        return error_set(&copy->ask.err, ENOTDIR, "the session has no folder %s", path);

    AUTO_FREE char *name = copy_name(local);
    AUTO_FREE char *target = copy_join(path, into_folder ? name : ".");
    copy->top = target;
    return send_found(copy, found, local, target, 0);
}
