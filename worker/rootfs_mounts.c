/* Mounts the parts of an image that the plan has listed (paths/rootfs.h), under a new root. Root
 * handles them only by descriptor, and makes names only in the tmpfs that is that root. */

#include "worker/base/idmap.h"
#include "worker/base/mounts.h"
#include "worker/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PART_ATTRIBUTES (MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

int open_rootfs(struct jail *jail, struct error *err)
{
    const struct rootfs *rootfs = &jail->plan.rootfs;

    jail->parts = must_calloc(rootfs->count, sizeof(struct opened_part));
    for (size_t i = 0; i < rootfs->count; i++) {
        const struct rootfs_part *part = &rootfs->parts[i];
        AUTO_FOUND struct found at = { .fd = -1 };
        if (part->kind >= PART_FOLDER) {
            int r = resolve_exact(rootfs->at.fd, part->path, &at);
            if (r == 0 && !(part->kind == PART_FOLDER ? S_ISDIR(at.mode) : S_ISREG(at.mode)))
                r = -ESTALE;
            if (r < 0)
                return error_system(err, -r, "open the image's %s", part->path);
        }
        jail->parts[i] = (struct opened_part){ fd_take(&at.fd), -1 };
    }
    return 0;
}

/* Root may give a tool any file, so its image does without a map where it can have none. */
int clone_rootfs(struct jail *jail, bool mapped, struct error *err)
{
    const struct rootfs *rootfs = &jail->plan.rootfs;
    struct idmap map = { rootfs->uid, jail->uid, rootfs->gid, jail->gid, .is_alone = false };
    AUTO_CLOSE int userns = -1;

    if (mapped && rootfs->rule && (userns = idmap_open(jail->proc_fd, map, err)) < 0)
        return error_set(err, EIO, "%s", err->message);
    for (size_t i = 0; i < rootfs->count; i++) {
        struct opened_part *part = &jail->parts[i];
        if (part->fd < 0)
            continue;
        fd_close(&part->tree);
        int tree = mounts_clone(part->fd, "", PART_ATTRIBUTES, userns);
        if (mapped && (tree == -EINVAL || tree == -EPERM)) {
            if (!jail->spec.caller.acts_as_owner)
                return 1;
            jail->has_unmapped_parts = true;
            tree = mounts_clone(part->fd, "", PART_ATTRIBUTES, -1);
        }
        if (tree < 0)
            return error_set(err, EIO, "copy the mount of the image's %s: %s",
                             rootfs->parts[i].path, strerrordesc_np(-tree));
        part->tree = tree;
    }
    return 0;
}

/* From the root that was made of the base view. Each of these folders is a mount there. */
static int keep_own(int old, int root, const char *path)
{
    char target[PATH_MAX] = "";
    struct stat status;

    if (fstatat(old, path, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        (S_ISLNK(status.st_mode) && readlinkat(old, path, target, sizeof(target) - 1) < 0))
        return -errno;
    int r = mounts_make_path(root, path, S_ISDIR(status.st_mode), target[0] ? target : NULL);
    if (r < 0 || target[0])
        return r;
    if (S_ISDIR(status.st_mode))
        return move_mount(old, path, root, path, 0) < 0 ? -errno : 0;
    AUTO_CLOSE int tree = mounts_clone(old, path, 0, -1);
    return tree < 0 ? tree : mounts_attach(tree, root, path);
}

/* The folders above a part are split ones, which were made here. A name that comes twice fails. */
static int attach_part(int root, const struct rootfs_part *part, struct opened_part *opened)
{
    AUTO_CLOSE int tree = fd_take(&opened->tree);
    int r = mounts_make(root, part->path + 1, part->kind != PART_FILE, part->target);

    fd_close(&opened->fd);
    return r < 0 || tree < 0 ? r : mounts_attach(tree, root, part->path + 1);
}

static void list_view(struct jail *jail)
{
    const struct rootfs *rootfs = &jail->plan.rootfs;

    strv_done(&jail->view);
    strv_add(&jail->view, "/etc");
    strv_add(&jail->view, "/sys");
    for (size_t i = 0; i < rootfs->count; i++)
        if (rootfs->parts[i].kind != PART_LINK && !strchr(rootfs->parts[i].path + 1, '/'))
            strv_add(&jail->view, rootfs->parts[i].path);
}

/* The old root stays below the new one, where no path leads. Unmounting would take far longer. */
int enter_rootfs(struct jail *jail, struct error *err)
{
    struct rootfs *rootfs = &jail->plan.rootfs;

    if (!rootfs->rule)
        return 0;
    fd_close(&rootfs->at.fd);
    AUTO_CLOSE int old = open("/", O_PATH | O_CLOEXEC);
    AUTO_CLOSE int root = old < 0 ? -errno : mounts_new_tmpfs();
    int r = root < 0 ? root : mounts_attach(root, old, "");
    if (r < 0)
        return error_system(err, -r, "mount a tmpfs");
    for (size_t i = 0; i < rootfs->count; i++)
        if ((r = attach_part(root, &rootfs->parts[i], &jail->parts[i])) < 0)
            return error_system(err, -r, "mount the image's %s", rootfs->parts[i].path);
    for (const char *const *path = rootfs_own_paths; *path; path++)
        if ((r = keep_own(old, root, *path + 1)) < 0)
            return error_system(err, -r, "keep the jail's own %s", *path);
    if (fchdir(root) < 0 || chroot(".") < 0)
        return error_system(err, errno, "enter the new root");
    list_view(jail);
    strv_done(&jail->unsealed);
    strv_add(&jail->unsealed, "/");
    return 0;
}
