#include "proto/resolve.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#define LINKS_MAX 40

int resolve_exact(int root_fd, const char *path, struct found *ret_found)
{
    struct open_how how = { .flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                            .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS };
    AUTO_CLOSE int fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
    struct statx status;

    if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_MNT_ID, &status) < 0)
        return -errno;
    *ret_found = (struct found){
        .fd = fd_take(&fd),
        .path = must_strdup(path),
        .mode = status.stx_mode,
        .uid = status.stx_uid,
        .gid = status.stx_gid,
        .device = makedev(status.stx_dev_major, status.stx_dev_minor),
        .inode = status.stx_ino,
        .mount_id = status.stx_mnt_id,
    };
    return 0;
}

void found_done(struct found *found)
{
    if (found->path)
        fd_close(&found->fd);
    free(found->path);
    free(found->missing);
    *found = (struct found){ .fd = -1 };
}

/* Every step starts again at the root, so a folder that is renamed meanwhile cannot make the path
 * and the descriptor disagree. */
static int step(int root_fd, const struct found *at, const char *name, struct found *ret_next)
{
    AUTO_FREE char *path = NULL;

    if (!S_ISDIR(at->mode))
        return -ENOTDIR;
    if (str_equal(name, "."))
        path = must_strdup(at->path);
    else if (str_equal(name, ".."))
        path = must(strndup(at->path, MAX(1, strrchr(at->path, '/') - at->path)));
    else
        path = must_printf("%s/%s", at->path[1] ? at->path : "", name);
    return resolve_exact(root_fd, path, ret_next);
}

/* Applies the kernel's own rules for following: fs.protected_symlinks, and no links of /proc,
 * which would be the reader's and not the caller's. */
static int read_link(const struct found *folder, const struct found *link, struct strv *links)
{
    char target[PATH_MAX];
    struct statfs system;
    bool shared = (folder->mode & (S_ISVTX | S_IWOTH)) == (S_ISVTX | S_IWOTH);

    if (fstatfs(link->fd, &system) < 0)
        return -errno;
    if (system.f_type == PROC_SUPER_MAGIC ||
        (shared && link->uid != geteuid() && link->uid != folder->uid))
        return -EPERM;
    ssize_t length = readlinkat(link->fd, "", target, sizeof(target) - 1);
    if (length < 0)
        return -errno;
    target[length] = '\0';
    strv_add(links, link->path);
    strv_add(links, target);
    return 0;
}

bool resolve_is_tidy(const char *path)
{
    const char *last = strrchr(path, '/');

    return path[0] == '/' && !strstr(path, "//") && !strstr(path, "/./") && !strstr(path, "/../") &&
           last[1] && !str_equal(last, "/.") && !str_equal(last, "/..");
}

int resolve(int root_fd, const char *path, struct found *ret_found, struct strv *links)
{
    AUTO_FREE char *todo = must_strdup(path);
    char *rest = todo;
    struct found *at = ret_found;
    int followed = 0;

    *at = (struct found){ .fd = -1 };
    if (resolve_is_tidy(path) && resolve_exact(root_fd, path, at) == 0 && !S_ISLNK(at->mode))
        return 0; /* the usual case, in one lookup */
    found_done(at);

    int r = resolve_exact(root_fd, "/", at);
    for (char *name; r == 0 && (name = strtok_r(rest, "/", &rest));) {
        struct found next = { .fd = -1 };
        r = step(root_fd, at, name, &next);
        if (r == 0 && !S_ISLNK(next.mode)) {
            found_done(at);
            *at = next;
            continue;
        }
        if (r == -ENOENT)
            at->missing = must_printf("%s/%s%s%s", at->path[1] ? at->path : "", name,
                                      rest[0] ? "/" : "", rest);
        if (r == 0)
            r = ++followed > LINKS_MAX ? -ELOOP : read_link(at, &next, links);
        found_done(&next);
        if (r < 0)
            break;

        char *longer =
            must_printf("%s%s%s", links->items[links->count - 1], rest[0] ? "/" : "", rest);
        free(todo);
        todo = rest = longer;
        if (todo[0] == '/') {
            found_done(at);
            r = resolve_exact(root_fd, "/", at);
        }
    }
    return r;
}

bool found_equal(const struct found *a, const struct found *b)
{
    return a->device == b->device && a->inode == b->inode && a->mount_id == b->mount_id &&
           str_equal(a->path, b->path);
}
