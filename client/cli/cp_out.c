/* Copies out of a session. Its names, kinds and links are a tool's choice, and so may be whatever
 * already lies at the target. */
#include "client/cli/cp.h"
#include "client/cli/terminal.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *text_of(const json_t *info, const char *key)
{
    const char *text = json_string_value(json_object_get(info, key));

    return text ? text : "";
}

static mode_t permissions_of(const json_t *info)
{
    return (mode_t)json_integer_value(json_object_get(info, "mode")) & 0777;
}

static int cannot_write(struct copy *copy, int code, const char *shown)
{
    return error_system(&copy->ask.err, code, "cannot write %s", shown);
}

static int receive_frame(struct copy *copy, struct link *link, size_t length, int fd,
                         const char *shown)
{
    ssize_t n = link_pass_on(link, fd, length);
    int r = (int)MIN(n, 0);

    while (r == 0 && (length -= (size_t)n) > 0) {
        n = conduit_fill(&copy->conduit, link_fd(link), length);
        if (n <= 0)
            return link_lost(&copy->ask.err);
        r = conduit_empty(&copy->conduit, fd, (size_t)n);
    }
    return r < 0 ? cannot_write(copy, -r, shown) : 0;
}

static int receive_frames(struct copy *copy, struct link *link, int fd, const char *shown)
{
    for (uint32_t length = 1; length > 0;)
        if (link_read(link, &length, sizeof(length), &copy->ask.err) < 0 ||
            receive_frame(copy, link, ntohl(length), fd, shown) < 0)
            return -copy->ask.err.code;
    return copy_conclude(copy, link);
}

static int receive(struct copy *copy, const char *path, int fd, const char *shown)
{
    struct link *link = NULL;
    int r = copy_upgrade(copy, "ReadFile", path, -1, &link);

    if (r == 0)
        r = receive_frames(copy, link, fd, shown);
    link_free(link);
    return r;
}

/* Puts the draft in the target's place if `r` is 0, and otherwise removes it. */
static int settle(struct copy *copy, const char *draft, const struct local *to, int r)
{
    if (r == 0 && renameat(to->folder, draft, to->folder, to->name) < 0)
        r = cannot_write(copy, errno, to->shown);
    if (r < 0)
        unlinkat(to->folder, draft, 0);
    return r;
}

/* A file that is replaced keeps its owner and who may read and write it, as with cp. */
static int inherit(int fd, const struct local *to, mode_t mode)
{
    struct stat old;

    if (fstatat(to->folder, to->name, &old, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(old.st_mode))
        return 0;
    if (fchown(fd, old.st_uid, old.st_gid) < 0)
        old.st_mode &= ~(mode_t)S_IRWXG; /* they were meant for another group */
    return fchmod(fd, (old.st_mode & 0666) | (mode & S_IXUSR ? (old.st_mode & 0444) >> 2 : 0));
}

/* Where the file system allows, the draft has no name until it is whole, so that even a copy that
 * is killed leaves nothing. */
static int fetch_file(struct copy *copy, const char *path, mode_t mode, const struct local *to)
{
    AUTO_FREE char *draft = copy_draft_name();
    AUTO_CLOSE int fd = openat(to->folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    AUTO_FREE char *unnamed = fd < 0 ? NULL : must_printf("/proc/self/fd/%d", fd);

    if (!unnamed)
        fd = openat(to->folder, draft, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    if (fd < 0)
        return cannot_write(copy, errno, to->shown);

    int r = inherit(fd, to, mode) < 0 ? cannot_write(copy, errno, to->shown)
                                      : receive(copy, path, fd, to->shown);
    if (r == 0 &&
        ((unnamed && linkat(AT_FDCWD, unnamed, to->folder, draft, AT_SYMLINK_FOLLOW) < 0) ||
         close(fd_take(&fd)) < 0))
        r = cannot_write(copy, errno, to->shown);
    return settle(copy, draft, to, r);
}

/* Whether a link `depth` names below the top of the copy leads to a place in the copy. A ".." after
 * a name never counts as inside, since that name may be another link. */
static bool stays_inside(const char *target, int depth)
{
    AUTO_FREE char *parts = must_strdup(target);
    int room = depth - 1;

    for (char *rest = parts, *part; (part = strsep(&rest, "/"));) {
        if (str_equal(part, "..") && room-- <= 0)
            return false;
        if (!str_equal(part, "..") && !str_equal(part, "."))
            room = 0;
    }
    return target[0] != '/';
}

static int fetch_link(struct copy *copy, const char *path, const char *target,
                      const struct local *to, int depth)
{
    AUTO_FREE char *draft = copy_draft_name();

    if (!stays_inside(target, depth))
        return error_set(&copy->ask.err, EXDEV,
                         "left out the link %s: it could lead out of the copy, to %s", path,
                         target);
    if (symlinkat(target, to->folder, draft) < 0)
        return cannot_write(copy, errno, to->shown);
    return settle(copy, draft, to, 0);
}

static bool is_target(struct copy *copy, const char *path)
{
    AUTO_FREE char *mark = copy_draft_name();
    AUTO_FREE char *in_jail = copy_join(path, mark);

    if (!copy_suspects(copy, path) || mkdirat(copy->top_fd, mark, 0) < 0)
        return false;

    bool is_seen = copy_ask(copy, "StatFile", in_jail) == 0;
    unlinkat(copy->top_fd, mark, AT_REMOVEDIR);
    return is_seen;
}

static int fetch(struct copy *copy, const char *path, const json_t *info, const struct local *to,
                 int depth);

// NOLINTNEXTLINE(misc-no-recursion): at most CP_DEPTH_MAX deep
static int fetch_entry(struct copy *copy, const char *folder, const json_t *info,
                       const struct local *parent, int depth)
{
    const char *name = text_of(info, "name");
    AUTO_FREE char *path = copy_join(folder, name);
    AUTO_FREE char *shown = copy_join(parent->shown, name);

    if (json_is_string(json_object_get(info, "nameBase64")))
        return error_set(&copy->ask.err, EINVAL, "left out %s: its name is not UTF-8", path);
    if (!*name || strchr(name, '/') || str_equal(name, ".") || str_equal(name, ".."))
        return error_set(&copy->ask.err, EINVAL, "left out \"%s\" in %s: no file has such a name",
                         name, folder);
    return fetch(copy, path, info, &(struct local){ parent->folder, name, shown }, depth);
}

// NOLINTNEXTLINE(misc-no-recursion)
static int fetch_folder(struct copy *copy, const char *path, mode_t mode, const struct local *to,
                        int depth)
{
    if (depth == CP_DEPTH_MAX)
        return error_set(&copy->ask.err, ELOOP, "left out what lies more than %d folders deep: %s",
                         CP_DEPTH_MAX, path);
    if (depth > 0 && is_target(copy, path))
        return copy_refuse_itself(copy, path);
    if (copy_ask(copy, "ListFiles", path) < 0)
        return -copy->ask.err.code;
    if (mkdirat(to->folder, to->name, mode | S_IRWXU) < 0 && errno != EEXIST)
        return cannot_write(copy, errno, to->shown);

    json_auto_t *files = json_incref(json_object_get(copy->ask.reply, "files"));
    AUTO_CLOSE int fd = openat(to->folder, to->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    const struct local inside = { fd, ".", to->shown };
    int r = fd < 0 ? cannot_write(copy, errno, to->shown) : 0;

    if (depth == 0) {
        copy->top = to->shown;
        copy->top_fd = fd;
    }
    for (size_t i = 0; r == 0 && i < json_array_size(files); i++)
        r = copy_go_on(copy, fetch_entry(copy, path, json_array_get(files, i), &inside, depth + 1));
    return r;
}

// NOLINTNEXTLINE(misc-no-recursion)
static int fetch(struct copy *copy, const char *path, const json_t *info, const struct local *to,
                 int depth)
{
    const char *kind = text_of(info, "kind");

    if (str_equal(kind, "file"))
        return fetch_file(copy, path, permissions_of(info), to);
    if (str_equal(kind, "folder"))
        return fetch_folder(copy, path, permissions_of(info), to, depth);
    if (str_equal(kind, "link"))
        return fetch_link(copy, path, text_of(info, "target"), to, depth);
    return error_set(&copy->ask.err, EINVAL, "left out %s: it is no file, folder or link", path);
}

/* `local` is the copy's own name, not that of a folder to put it in. */
static int fetch_as(struct copy *copy, const char *path, const json_t *info, const char *local)
{
    AUTO_FREE char *whole = must_strdup(local);
    AUTO_FREE char *name = copy_name(local);

    if (copy_ends_in_slash(local) && !str_equal(text_of(info, "kind"), "folder"))
        return cannot_write(copy, ENOTDIR, local);

    AUTO_CLOSE int folder = copy_resolve(copy, dirname(whole));
    return folder < 0 ? folder : fetch(copy, path, info, &(struct local){ folder, name, local }, 0);
}

int copy_out(struct copy *copy, const char *path, const char *local)
{
    struct stat status = { .st_mode = S_IFREG };

    if (str_equal(local, "-")) {
        terminal_lend();
        int r = receive(copy, path, STDOUT_FILENO, "to stdout");
        terminal_take_back(true);
        return r;
    }
    if (copy_ask(copy, "StatFile", path) < 0)
        return -copy->ask.err.code;

    json_auto_t *info = json_incref(json_object_get(copy->ask.reply, "file"));
    AUTO_CLOSE int there = copy_resolve(copy, local);
    if (there < 0 && there != -ENOENT)
        return there;
    if (there >= 0 && fstat(there, &status) < 0)
        return cannot_write(copy, errno, local);
    if (S_ISREG(status.st_mode))
        return fetch_as(copy, path, info, local);
    if (!S_ISDIR(status.st_mode))
        return error_set(&copy->ask.err, EINVAL,
                         "%s is no file or folder; to write to it, copy to - and redirect", local);

    AUTO_FREE char *name = copy_name(path);
    AUTO_FREE char *shown = copy_join(local, name);
    return fetch(copy, path, info, &(struct local){ there, name, shown }, 0);
}
