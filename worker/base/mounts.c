#include "worker/base/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

int mounts_new_tmpfs(void)
{
    AUTO_CLOSE int context = fsopen("tmpfs", FSOPEN_CLOEXEC);

    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "size", "1m", 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -errno;
    int tree = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID);
    return tree < 0 ? -errno : tree;
}

int mounts_new_proc(void)
{
    AUTO_CLOSE int context = fsopen("proc", FSOPEN_CLOEXEC);
    struct statvfs host;

    if (context < 0 || statvfs("/proc", &host) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "source", "proc", 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -errno;
    /* In a user namespace it must keep access times as the host's does. */
    unsigned times = (host.f_flag & ST_NODIRATIME ? MOUNT_ATTR_NODIRATIME : 0) |
                     (host.f_flag & ST_RELATIME  ? MOUNT_ATTR_RELATIME
                      : host.f_flag & ST_NOATIME ? MOUNT_ATTR_NOATIME
                                                 : MOUNT_ATTR_STRICTATIME);
    int tree = fsmount(context, FSMOUNT_CLOEXEC,
                       MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC | times);
    return tree < 0 ? -errno : tree;
}

int mounts_clone(int dir_fd, const char *path, uint64_t attributes, int userns_fd)
{
    unsigned flags = AT_EMPTY_PATH | AT_RECURSIVE;
    AUTO_CLOSE int tree =
        open_tree(dir_fd, path, flags | AT_SYMLINK_NOFOLLOW | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr attr = { .attr_set = attributes | (userns_fd >= 0 ? MOUNT_ATTR_IDMAP : 0),
                               .propagation = MS_PRIVATE,
                               .userns_fd = userns_fd >= 0 ? (uint64_t)userns_fd : 0 };

    if (tree < 0 || mount_setattr(tree, "", flags, &attr, sizeof(attr)) < 0)
        return -errno;
    return fd_take(&tree);
}

int mounts_attach(int tree_fd, int dir_fd, const char *path)
{
    unsigned flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH;

    return move_mount(tree_fd, "", dir_fd, path, flags) < 0 ? -errno : 0;
}

int mounts_make(int dir_fd, const char *name, bool folder, const char *target)
{
    int r = target   ? symlinkat(target, dir_fd, name)
            : folder ? mkdirat(dir_fd, name, 0755)
                     : mknodat(dir_fd, name, S_IFREG | 0644, 0);

    return r < 0 ? -errno : 0;
}

/* The path may be a caller's, and the jail has links that lead out of it (/dev/fd). */
int mounts_make_path(int dir_fd, const char *path, bool folder, const char *target)
{
    AUTO_FREE char *copy = must_strdup(path);
    AUTO_CLOSE int parent = openat(dir_fd, path[0] == '/' ? "/" : ".", O_PATH | O_CLOEXEC);
    char *rest = copy, *name = strtok_r(rest, "/", &rest);

    for (char *next; parent >= 0 && name; name = next) {
        next = strtok_r(rest, "/", &rest);
        int r = mounts_make(parent, name, next || folder, next ? NULL : target);
        if (!next || (r < 0 && r != -EEXIST))
            return r == -EEXIST ? 0 : r;
        AUTO_CLOSE int above = parent;
        parent = openat(above, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    return parent < 0 ? -errno : -EINVAL;
}

int mounts_make_file(int dir_fd, const char *name, const char *text)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

    return fd < 0 ? -errno : write_all(fd, text, strlen(text));
}

int mounts_make_read_only(const char *path, bool recursive)
{
    struct mount_attr attr = { .attr_set = MOUNT_ATTR_RDONLY };

    return mount_setattr(AT_FDCWD, path, recursive ? AT_RECURSIVE : 0, &attr, sizeof(attr)) < 0
               ? -errno
               : 0;
}
