#include "worker/paths/rootfs.h"

#include "lib/base/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAMES_MAX 4096 /* each may become a mount */

const char *const rootfs_own_paths[] = {
    "/dev",
    "/proc",
    "/sys",
    "/tmp",
    "/var/tmp",
    JAIL_SCRATCH,
    "/etc/gitconfig",
    "/etc/group",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/mailname",
    "/etc/mtab",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/resolv.conf",
    "/etc/ssh/ssh_config",
    "/etc/ssh/through-proxy",
    NULL,
};

int rootfs_open(const struct found *named, struct found *ret_top)
{
    struct stat status;
    bool is_bundle = fstatat(named->fd, "config.json", &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                     fstatat(named->fd, "rootfs", &status, AT_SYMLINK_NOFOLLOW) == 0;
    int r = resolve_exact(named->fd, is_bundle ? "rootfs" : ".", ret_top);

    if (r < 0)
        return r;
    free(ret_top->path);
    ret_top->path = is_bundle ? must_printf("%s/rootfs", named->path[1] ? named->path : "")
                              : must_strdup(named->path);
    return S_ISDIR(ret_top->mode) ? 0 : -ENOTDIR;
}

const char *rootfs_inner_path(const struct rootfs *rootfs, const char *path)
{
    if (!rootfs->rule || !path_within(path, rootfs->at.path))
        return NULL;
    return rootfs->at.path[1] ? path + strlen(rootfs->at.path) : path;
}

const struct rootfs_part *rootfs_find(const struct rootfs *rootfs, const char *path)
{
    for (size_t i = 0; i < rootfs->count; i++) {
        const struct rootfs_part *part = &rootfs->parts[i];
        if (part->kind == PART_SPLIT ? str_equal(path, part->path) : path_within(path, part->path))
            return part;
    }
    return NULL;
}

/* The first of `paths` that is or lies in `folder`, or NULL. */
static const char *first_within(const struct strv *paths, const char *folder)
{
    STRV_FOREACH (path, paths)
        if (path_within(*path, folder))
            return *path;
    return NULL;
}

static int refuse_listing(const char *path, int code, struct error *err)
{
    if (code == EINVAL || code == ELOOP || code == ENOTDIR || code == ENOENT) /* not as listed */
        return error_set(err, EAGAIN, "the image's %s changed while it was opened", path);
    return error_set(err, code == EACCES || code == ENAMETOOLONG ? EINVAL : code,
                     "rootfs: cannot look at the image's %s: %s", path, strerrordesc_np(code));
}

/* Devices, pipes and sockets are passed over. */
static int add_part(struct rootfs *rootfs, int folder_fd, const char *path,
                    const struct dirent *entry, struct error *err)
{
    struct stat status = { .st_mode = DTTOIF(entry->d_type) };
    struct rootfs_part part = { PART_FILE, .inode = entry->d_ino };
    const char *taken = first_within(&rootfs->taken, path);
    char target[PATH_MAX];
    ssize_t length = 0;

    if ((entry->d_type == DT_UNKNOWN &&
         fstatat(folder_fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0) ||
        (S_ISLNK(status.st_mode) &&
         (length = readlinkat(folder_fd, entry->d_name, target, sizeof(target))) < 0))
        return errno == ENOENT ? 0 : refuse_listing(path, errno, err);
    if (S_ISDIR(status.st_mode))
        part.kind = taken || first_within(&rootfs->hidden, path) ? PART_SPLIT : PART_FOLDER;
    else if (taken)
        return error_set(err, EINVAL,
                         "rootfs: the image's %.400s is no folder, but the jail needs one there "
                         "for %.400s; --workspace-at can move a workspace",
                         path, taken);
    else if (S_ISLNK(status.st_mode))
        part.kind = PART_LINK;
    else if (!S_ISREG(status.st_mode))
        return 0;

    if (rootfs->count % 64 == 0)
        rootfs->parts = must(reallocarray(rootfs->parts, rootfs->count + 64, sizeof(part)));
    part.path = must_strdup(path);
    part.target = part.kind == PART_LINK ? must(strndup(target, (size_t)length)) : NULL;
    rootfs->parts[rootfs->count++] = part;
    return 0;
}

static bool is_closed_to_owner(const struct rootfs *rootfs, const struct found *folder)
{
    return folder->uid != rootfs->uid &&
           !(folder->mode & (folder->gid == rootfs->gid ? S_IXGRP : S_IXOTH));
}

/* A folder that is closed to the caller or the tool stays empty. `folder` is "" for the top one. */
static int split(struct rootfs *rootfs, const char *folder, size_t *names, struct error *err)
{
    AUTO_FOUND struct found at = { .fd = -1 };
    int r = resolve_exact(rootfs->at.fd, folder[0] ? folder : "/", &at);
    if (r == 0 && rootfs->acts_as_owner && is_closed_to_owner(rootfs, &at))
        r = -EACCES;
    AUTO_CLOSE int fd = r < 0 ? -1 : openat(at.fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *stream = fd < 0 ? NULL : fdopendir(fd);

    if (!stream && r == 0)
        r = -errno;
    if (!stream)
        return r == -EACCES && folder[0] ? 0 : refuse_listing(folder[0] ? folder : "/", -r, err);
    fd_take(&fd); /* it is the stream's */
    while (r == 0) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry)
            return errno ? refuse_listing(at.path, errno, err) : 0;
        if (++*names > NAMES_MAX)
            return error_set(
                err, EINVAL,
                "rootfs: the image has more than %d names in its top folder, in /etc and "
                "in the folders above grants and hidden paths",
                NAMES_MAX);
        AUTO_FREE char *path = must_printf("%s/%s", folder, entry->d_name);
        if (!str_equal(entry->d_name, ".") && !str_equal(entry->d_name, "..") &&
            !strv_contains(&rootfs->hidden, path) && !strv_contains(&rootfs->taken, path))
            r = add_part(rootfs, dirfd(stream), path, entry, err);
    }
    return r;
}

int rootfs_list(struct rootfs *rootfs, struct error *err)
{
    size_t names = 0;

    if (rootfs->hidden.count > NAMES_MAX)
        return error_set(err, EINVAL, "rootfs: more than %d hidden paths lie in the image",
                         NAMES_MAX);
    int r = split(rootfs, "", &names, err);
    for (size_t i = 0; i < rootfs->count && r == 0; i++)
        if (rootfs->parts[i].kind == PART_SPLIT)
            r = split(rootfs, rootfs->parts[i].path, &names, err);
    return r;
}

/* No other file can have the number of one that is mounted. A link is only copied. */
bool rootfs_equal(const struct rootfs *a, const struct rootfs *b)
{
    if (!a->rule || !b->rule)
        return !a->rule && !b->rule;
    bool equal =
        found_equal(&a->at, &b->at) && a->uid == b->uid && a->gid == b->gid && a->count == b->count;

    for (size_t i = 0; equal && i < a->count; i++) {
        const struct rootfs_part *left = &a->parts[i], *right = &b->parts[i];
        equal = left->kind == right->kind && str_equal(left->path, right->path) &&
                (left->kind == PART_LINK ? str_equal(left->target, right->target)
                                         : left->inode == right->inode);
    }
    return equal;
}

void rootfs_done(struct rootfs *rootfs)
{
    for (size_t i = 0; i < rootfs->count; i++) {
        free(rootfs->parts[i].path);
        free(rootfs->parts[i].target);
    }
    free(rootfs->parts);
    found_done(&rootfs->at);
    strv_done(&rootfs->hidden);
    strv_done(&rootfs->taken);
    *rootfs = (struct rootfs){ 0 };
}
