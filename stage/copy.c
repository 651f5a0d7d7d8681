#include "stage/copy.h"

#include "stage/files.h"

#include <errno.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACCESS_LIST "system.posix_acl_access"

/* Holes stay holes: a stage of a few MiB can hold a file of terabytes. */
static int copy_bytes(int from, int to, off_t size)
{
    for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        off_t end = lseek(from, at, SEEK_HOLE);
        if (end < 0 || lseek(to, at, SEEK_SET) < 0)
            return -errno;
        for (ssize_t n; at < end;)
            if ((n = sendfile(to, from, &at, (size_t)(end - at))) <= 0)
                return n < 0 ? -errno : -EIO;
    }
    return errno != ENXIO || ftruncate(to, size) < 0 ? -errno : 0;
}

/* Only a user's own, and the access list, without which the mode would give its group more. */
static int copy_attributes(int from, int to)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t length = flistxattr(from, names, sizeof(names));

    if (length < 0)
        return errno == EOPNOTSUPP ? 0 : -errno;
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        bool is_users = str_starts(name, "user.") && !str_starts(name, "user.overlay.") &&
                        !str_starts(name, "user.fuseoverlayfs.");
        if (!is_users && !str_equal(name, ACCESS_LIST))
            continue;
        ssize_t size = fgetxattr(from, name, value, sizeof(value));
        if ((size < 0 || fsetxattr(to, name, value, (size_t)size, 0) < 0) && errno != EOPNOTSUPP)
            return -errno;
    }
    return 0;
}

static int copy_file(const struct change *change, int folder, const char *name, bool syncs)
{
    AUTO_CLOSE int from = files_open(layers.roots[change->level], change_source(change), O_RDONLY);
    AUTO_CLOSE int to =
        from < 0 ? -1 : openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct stat source, made;

    if (from < 0)
        return from;
    if (to < 0 || fstat(from, &source) < 0 || fstat(to, &made) < 0)
        return -errno;
    int r = copy_bytes(from, to, source.st_size);
    if (r < 0 || (r = copy_attributes(from, to)) < 0)
        return r;
    mode_t mode = LANDED_MODE(change->new.mode);
    if (source.st_gid != made.st_gid && fchown(to, (uid_t)-1, source.st_gid) < 0)
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3; /* the caller is not in that group */
    if (fchmod(to, mode) < 0 ||
        futimens(to, (struct timespec[]){ source.st_atim, source.st_mtim }) < 0 ||
        (syncs && fsync(to) < 0))
        return -errno;
    return 0;
}

static int copy_symlink(const struct change *change, int folder, const char *name)
{
    struct pack target = { 0 };
    int r = files_read(layers.roots[change->level], change_source(change), PATH_MAX, &target);

    pack_bytes(&target, "", 1);
    AUTO_FREE char *text = target.data;
    return r < 0 ? r : symlinkat(text, folder, name) < 0 ? -errno : 0;
}

int copy_folder_mode(int root, const char *path, mode_t mode)
{
    AUTO_CLOSE int fd = files_open(root, path, O_RDONLY | O_DIRECTORY);
    struct stat status;

    if (fd < 0)
        return fd;
    if (fstat(fd, &status) < 0)
        return -errno;
    mode = LANDED_MODE(mode) | (status.st_mode & S_ISGID);
    return (status.st_mode & 07777) != mode && fchmod(fd, mode) < 0 ? -errno : 0;
}

int copy_change(const struct change *change, int root, const char *path, bool syncs)
{
    mode_t mode = change->new.mode;
    const char *name;
    AUTO_CLOSE int folder = files_open_parent(root, path, &name);

    if (folder < 0)
        return folder;
    if (S_ISREG(mode))
        return copy_file(change, folder, name, syncs);
    if (S_ISLNK(mode))
        return copy_symlink(change, folder, name);
    if (S_ISFIFO(mode))
        return mknodat(folder, name, S_IFIFO | LANDED_MODE(mode), 0) < 0 ? -errno : 0;
    return mkdirat(folder, name, LANDED_MODE(mode)) < 0 ? -errno
                                                        : copy_folder_mode(folder, name, mode);
}

int copy_link(int from_root, const char *from, int root, const char *path)
{
    const char *old_name, *name;
    AUTO_CLOSE int old_folder = files_open_parent(from_root, from, &old_name);
    AUTO_CLOSE int folder = files_open_parent(root, path, &name);

    if (old_folder < 0 || folder < 0)
        return MIN(old_folder, folder);
    return linkat(old_folder, old_name, folder, name, 0) < 0 ? -errno : 0;
}
