/* From the top, an overlay has: the stage's layers, or a cache's one folder in scratch space; a
 * mask that deletes the hidden paths; and the host's folder. The mask goes by the host's names, so
 * it holds whatever a tool renames and whatever the host replaces. */
#include "worker/stage/overlay.h"

#include "proto/platform.h"
#include "worker/base/mounts.h"
#include "worker/stage/ballast.h"
#include "worker/stage/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define OPTIONS "index=off,metacopy=off,xino=on,volatile"
#define LAYERS_MAX (CHECKPOINTS_MAX + 1)

char *overlay_path(size_t layer)
{
    return must_printf(BACKSTAGE "/overlay-%zu", layer);
}

static int attach_at(int tree, const char *kind, size_t number)
{
    AUTO_FREE char *path = must_printf(BACKSTAGE "/%s-%zu", kind, number);

    return mkdir(path, 0700) < 0 ? -errno : tree < 0 ? 0 : mounts_attach(tree, AT_FDCWD, path);
}

int overlays_prepare(const struct jail *jail, struct error *err)
{
    AUTO_CLOSE int backstage = mounts_new_tmpfs();
    int r = backstage < 0 ? backstage : mounts_attach(backstage, AT_FDCWD, BACKSTAGE);

    for (size_t i = 0; i < jail->plan.layer_count && r == 0; i++)
        if ((r = attach_at(jail->lowers[i].tree, "lower", i)) == 0 &&
            (r = attach_at(-1, "mask", i)) == 0)
            r = attach_at(-1, "overlay", i);
    if (r == 0 && stage.layers_tree >= 0)
        r = attach_at(stage.layers_tree, "layers", 0);
    return r < 0 ? error_system(err, -r, "prepare the overlays") : 0;
}

/* The overlay shows the mask's folders in place of the host's, so they must look the same. */
static int copy_folder(int mask, const char *name, const struct stat *like)
{
    if (mkdirat(mask, name, like->st_mode & 07777) < 0)
        return errno == EEXIST ? 0 : -errno;
    return (!platform.is_rootless &&
            fchownat(mask, name, like->st_uid, like->st_gid, AT_SYMLINK_NOFOLLOW) < 0) ||
                   fchmodat(mask, name, like->st_mode & 07777, 0) < 0
               ? -errno
               : 0;
}

/* Deletes `path`, or the first part of it that is no folder now and so could become one. A file
 * on the way stays, as it would without a stage. */
static int mask_path(int lower_root, int mask_root, const char *path)
{
    AUTO_FREE char *way = must_strdup(path);
    AUTO_CLOSE int lower = fcntl(lower_root, F_DUPFD_CLOEXEC, 0);
    AUTO_CLOSE int mask = fcntl(mask_root, F_DUPFD_CLOEXEC, 0);
    char *rest = way, *name = strtok_r(rest, "/", &rest);
    struct stat status = { 0 };

    for (char *next; name && lower >= 0 && mask >= 0; name = next) {
        next = strtok_r(rest, "/", &rest);
        if (str_equal(name, ".") || str_equal(name, ".."))
            return -EINVAL;
        bool is_seen = next && fstatat(lower, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
        if (next && !is_seen && errno != ENOENT && errno != EACCES && errno != ENAMETOOLONG)
            return -errno;
        if (is_seen && S_ISREG(status.st_mode))
            return 0;
        if (!is_seen || !S_ISDIR(status.st_mode))
            return mknodat(mask, name, S_IFCHR, 0) < 0 && errno != EEXIST && errno != ENAMETOOLONG
                       ? -errno
                       : 0;
        int r = copy_folder(mask, name, &status);
        if (r < 0)
            return r;
        AUTO_CLOSE int lower_above = lower;
        AUTO_CLOSE int mask_above = mask;
        lower = openat(lower_above, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if ((mask = openat(mask_above, name, FOLDER_FLAGS)) < 0 && errno == ENOTDIR)
            return 0; /* deleted as a whole already */
    }
    return -errno;
}

static int by_length(const void *a, const void *b)
{
    return (int)strlen(*(char *const *)a) - (int)strlen(*(char *const *)b);
}

/* Returns a new tmpfs, in place of the last overlay's. A path comes before those below it, which
 * would make it a folder. */
static int make_mask(const struct layer *layer, size_t number, int lower)
{
    AUTO_FREE char *path = must_printf(BACKSTAGE "/mask-%zu", number);

    umount2(path, MNT_DETACH);
    AUTO_CLOSE int mask = mounts_new_tmpfs();
    int r = mask < 0 ? mask : mounts_attach(mask, AT_FDCWD, path);

    if (layer->hidden.count > 0)
        qsort(layer->hidden.items, layer->hidden.count, sizeof(char *), by_length);
    for (size_t i = 0; i < layer->hidden.count && r == 0; i++)
        r = mask_path(lower, mask, layer->hidden.items[i]);
    return r < 0 ? r : fd_take(&mask);
}

static int open_made(int parent, const char *name)
{
    int fd = openat(parent, name, FOLDER_FLAGS);

    if (fd < 0 && errno == ENOENT && mkdirat(parent, name, 0700) == 0)
        fd = openat(parent, name, FOLDER_FLAGS);
    return fd < 0 ? -errno : fd;
}

/* The folders of one overlay, from the bottom up. */
struct stack {
    int fds[2 + LAYERS_MAX], work;
    size_t count;
};

static void stack_done(struct stack *stack)
{
    while (stack->count > 0)
        fd_close(&stack->fds[--stack->count]);
    fd_close(&stack->work);
}

static int push(struct stack *stack, int fd)
{
    if (fd >= 0)
        stack->fds[stack->count++] = fd;
    return MIN(fd, 0);
}

/* The kernel refuses a work folder that a volatile overlay has used, until its marker is gone. */
static int push_layers(struct stack *stack, int layers)
{
    int r = push(stack, open_made(layers, "0"));

    for (char name[16]; r == 0 && stack->count < ARRAY_LEN(stack->fds);) {
        snprintf(name, sizeof(name), "%zu", stack->count - 2);
        int fd = openat(layers, name, FOLDER_FLAGS);
        if (fd < 0 && errno == ENOENT)
            break;
        r = push(stack, fd < 0 ? -errno : fd);
    }
    if (r < 0 || (stack->work = open_made(layers, "work")) < 0)
        return r < 0 ? r : stack->work;
    unlinkat(stack->work, "work/incompat/volatile/dirty", 0);
    unlinkat(stack->work, "work/incompat/volatile", AT_REMOVEDIR);
    return 0;
}

/* Descriptors are named from /proc/self/fd, so that a hundred fit into the options. */
static int mount_stack(const struct jail *jail, const struct stack *stack, const char *path)
{
    char options[4 * KIB];
    struct statvfs lower, made;
    struct stat top;
    int upper = stack->fds[stack->count - 1];
    int length =
        snprintf(options, sizeof(options), "%s," OPTIONS ",upperdir=%d,workdir=%d,lowerdir=",
                 platform.is_rootless ? "userxattr" : "redirect_dir=on", upper, stack->work);

    for (size_t i = stack->count - 1; i-- > 0;)
        length += snprintf(options + length, sizeof(options) - (size_t)length, i ? "%d:" : "%d",
                           stack->fds[i]);
    if (fstat(stack->fds[0], &top) < 0 || fchmod(upper, top.st_mode & 07777) < 0 ||
        fstatvfs(stack->fds[0], &lower) < 0 || fchdir(jail->proc_fd) < 0 || chdir("self/fd") < 0 ||
        mount("overlay", path, "overlay",
              MS_NOSUID | MS_NODEV | (lower.f_flag & ST_NOEXEC ? MS_NOEXEC : 0), options) < 0 ||
        statvfs(path, &made) < 0)
        return -errno;
    if (!(made.f_flag & ST_RDONLY))
        return 0;
    umount2(path, MNT_DETACH);
    return -ENOSPC; /* it could not make its work folder */
}

/* A commit takes what the host changes from now on for a conflict. The file's own time would be
 * that of the last tick, which files made just before have too. */
static int note_opening(void)
{
    AUTO_CLOSE int fd =
        openat(stage.notes_tree, STAGE_OPENED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    if (fd < 0)
        return errno == EEXIST ? 0 : -errno;
    return futimens(fd, (struct timespec[]){ now, now }) < 0 ? -errno : 0;
}

static int open_cache_folder(size_t number)
{
    AUTO_FREE char *path = must_printf(SCRATCH "/cache-%zu", number);

    return open_made(AT_FDCWD, path);
}

static int refuse(const struct layer *layer, int r, struct error *err)
{
    if (r == -EINVAL || r == -ENODEV)
        return error_set(err, EINVAL,
                         "%s: the kernel cannot put an overlay over %s: it needs overlayfs, and a "
                         "file system that is neither case-insensitive nor two overlays deep; its "
                         "log says more%s",
                         layer->rule->origin, layer->at.path,
                         platform.is_rootless ? ". If your home is on NFS, eCryptfs or an overlay, "
                                                "set XDG_STATE_HOME to a folder that is not"
                                              : "");
    return error_set(err, EIO, "%s: put an overlay over %s: %s", layer->rule->origin,
                     layer->at.path, strerrordesc_np(-r));
}

/* The kernel copies a file up with the credentials of whoever has mounted the overlay. Where the
 * lower's map has only the owner, these capabilities reach no other user's files; where there is no
 * map, another's file cannot be copied without CAP_CHOWN. */
int overlay_mount(const struct jail *jail, size_t number, struct error *err)
{
    const struct layer *layer = &jail->plan.layers[number];
    const struct lower *lower = &jail->lowers[number];
    bool is_stage = layer->rule->kind == RULE_WORKSPACE,
         has_ballast = is_stage && stage.image_bytes > 0;
    __attribute__((cleanup(stack_done))) struct stack stack = { .work = -1 };
    AUTO_CLOSE int layers =
        is_stage ? fcntl(stage.layers_tree, F_DUPFD_CLOEXEC, 0) : open_cache_folder(number);
    AUTO_FREE char *path = overlay_path(number);
    struct credentials mounter = jail_credentials(jail);

    mounter.real_uid = jail->cgroup_owner;
    mounter.capabilities = CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_DAC_OVERRIDE) |
                           CAPABILITY(CAP_DAC_READ_SEARCH) |
                           (lower->is_mapped ? CAPABILITY(CAP_CHOWN) : 0);
    int r = is_stage ? file_exists(stage.notes_tree, STAGE_APPLYING) : 0;
    if (r > 0)
        return error_set(
            err, EINVAL,
            "a commit of the stage \"%s\" was interrupted; commit it again to finish that",
            jail->spec.stage.name);
    if (r == 0 && is_stage)
        r = note_opening();
    if (r == 0)
        r = push(&stack, fcntl(lower->tree, F_DUPFD_CLOEXEC, 0));
    if (r == 0)
        r = push(&stack, make_mask(layer, number, lower->tree));
    if (r < 0)
        return error_set(err, EIO, "%s: prepare an overlay over %s: %s", layer->rule->origin,
                         layer->at.path, strerrordesc_np(-r));
    if (credentials_become(&mounter, err) < 0)
        return -err->code;
    if (has_ballast)
        ballast_set(layers, false);
    if ((r = push_layers(&stack, layers)) == 0)
        r = mount_stack(jail, &stack, path);
    if (has_ballast)
        ballast_set(layers, true);
    return r < 0 ? refuse(layer, r, err) : 0;
}
