/* The jail's own files: its root, its scratch space, and the places where grants will be mounted.
 */

#include "lib/base/layout.h"
#include "worker/base/mounts.h"
#include "worker/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SCRATCH_FLAGS (MS_NOSUID | MS_NODEV)

static const char *const shared[][2] = { { SCRATCH "/tmp", "/tmp" },
                                         { SCRATCH "/var-tmp", "/var/tmp" },
                                         { SCRATCH "/shm", "/dev/shm" } };

static int carry(int from, const struct dirent *entry, int to)
{
    const char *name = entry->d_name;
    char target[PATH_MAX];

    if (entry->d_type == DT_LNK) {
        ssize_t length = readlinkat(from, name, target, sizeof(target) - 1);
        if (length < 0)
            return -errno;
        target[length] = '\0';
        return mounts_make(to, name, false, target);
    }
    int r = mounts_make(to, name, entry->d_type == DT_DIR, NULL);
    if (r < 0 || move_mount(from, name, to, name, 0) == 0)
        return r;
    AUTO_CLOSE int tree = mounts_clone(from, name, 0, -1); /* it is no mount of its own */
    return tree < 0 ? tree : mounts_attach(tree, to, name);
}

/* All jails share the base view's folders, so none may add to them. This covers one with a tmpfs
 * of the jail's own that has the same content, and returns that. */
static int unseal(struct jail *jail, const char *path)
{
    AUTO_CLOSEDIR DIR *old = opendir(path);
    if (!old)
        return -errno;
    AUTO_CLOSE int fresh = mounts_new_tmpfs();
    int r = fresh < 0 ? fresh : mounts_attach(fresh, AT_FDCWD, path);

    strv_add(&jail->unsealed, path);
    while (r == 0) {
        errno = 0;
        const struct dirent *entry = readdir(old);
        if (!entry)
            return errno ? -errno : fd_take(&fresh);
        if (str_equal(entry->d_name, ".") || str_equal(entry->d_name, ".."))
            continue;
        if (str_equal(path, "/") && entry->d_type != DT_LNK)
            strv_take(&jail->view, must_printf("/%s", entry->d_name));
        r = carry(dirfd(old), entry, fresh);
    }
    return r;
}

int make_root(struct jail *jail, struct error *err)
{
    struct stat view;

    if (stat("/", &view) < 0)
        return error_system(err, errno, "look at the base view");
    jail->view_device = view.st_dev;

    AUTO_CLOSE int root = unseal(jail, "/");
    if (root < 0)
        return error_system(err, -root, "copy the base view");
    if (fchdir(root) < 0 || chroot(".") < 0)
        return error_system(err, errno, "enter the new root");
    return 0;
}

static int make_path(struct jail *jail, const char *path, bool folder, const char *target)
{
    int r = mounts_make_path(AT_FDCWD, path, folder, target);
    AUTO_FREE char *parent = must_strdup(path);
    struct stat status;

    for (char *end; r == -EROFS && (end = strrchr(parent, '/')) > parent;) {
        *end = '\0';
        if (stat(parent, &status) < 0)
            continue;
        if (status.st_dev != jail->view_device)
            break;
        AUTO_CLOSE int fresh = unseal(jail, parent);
        return fresh < 0 ? fresh : mounts_make_path(AT_FDCWD, path, folder, target);
    }
    return r;
}

int mount_scratch(struct jail *jail, struct error *err)
{
    if (mkdir(SCRATCH, 0755) < 0 ||
        mount("tmpfs", SCRATCH, "tmpfs", SCRATCH_FLAGS, "mode=755") < 0 ||
        mkdir(JAIL_HOME, 0700) < 0 || mkdir(JAIL_TRUST, 0700) < 0 || mkdir(HIDDEN_FOLDER, 0) < 0 ||
        mknod(HIDDEN_FILE, S_IFREG, 0) < 0)
        return error_system(err, errno, "mount %s", SCRATCH);
    for (size_t i = 0; i < ARRAY_LEN(shared); i++) {
        int r = make_path(jail, shared[i][1], true, NULL);
        if (r < 0 || mkdir(shared[i][0], 01777) < 0 ||
            mount(shared[i][0], shared[i][1], NULL, MS_BIND, NULL) < 0)
            return error_system(err, r < 0 ? -r : errno, "mount %s", shared[i][1]);
    }
    return 0;
}

int mount_kernel_files(struct jail *jail, struct error *err)
{
    if (mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
              "newinstance,ptmxmode=0666,mode=0600,max=32") < 0)
        return error_system(err, errno, "mount /dev/pts");
    if (mount("mqueue", "/dev/mqueue", "mqueue", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0 &&
        errno != ENODEV)
        return error_system(err, errno, "mount /dev/mqueue");
    if (mkdir("/proc", 0755) < 0 || mounts_attach(jail->proc_fd, AT_FDCWD, "/proc") < 0)
        return error_system(err, errno, "mount /proc");
    /* It would name the keys of the caller, where the call has the caller's uid or groups. */
    if (mount("/dev/null", "/proc/keys", NULL, MS_BIND, NULL) < 0 && errno != ENOENT)
        return error_system(err, errno, "cover /proc/keys");
    if ((jail->mounts_fd = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC)) < 0)
        return error_system(err, errno, "open /proc");
    return 0;
}

/* Files here count as the call's memory. The size lies just above that limit, so that filling the
 * space ends the call as `memory`. A session keeps room for the command that makes space again. */
int size_scratch(struct jail *jail, struct error *err)
{
    uint64_t limit = jail->spec.n.memory_bytes;
    uint64_t bytes = jail->spec.n.is_session ? limit / 4 * 3 : limit + MIB;
    AUTO_FREE char *options =
        must_printf("size=%" PRIu64 ",nr_inodes=%" PRIu64, bytes, bytes / KIB);

    if (mount(NULL, SCRATCH, NULL, MS_REMOUNT | SCRATCH_FLAGS, options) < 0)
        return error_system(err, errno, "limit %s", SCRATCH);
    return 0;
}

int write_accounts(struct jail *jail, struct error *err)
{
    const char *home =
        jail->plan.home && !strpbrk(jail->plan.home, ":\n") ? jail->plan.home : JAIL_HOME;
    AUTO_FREE char *users = must_printf("tooljail:x:%u:%u:tooljail:%s:/bin/sh\n"
                                        "root:x:0:0:root:/root:/bin/sh\n"
                                        "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
                                        jail->uid, jail->gid, home);
    AUTO_FREE char *groups =
        must_printf("tooljail:x:%u:\nroot:x:0:\nnogroup:x:65534:\n", jail->gid);

    for (size_t i = 0; i < jail->spec.caller.group_count; i++) {
        AUTO_FREE char *before = groups;
        groups = must_printf("%sgroup%u:x:%u:tooljail\n", before, jail->spec.caller.groups[i],
                             jail->spec.caller.groups[i]);
    }
    if (mounts_make_file(AT_FDCWD, SCRATCH "/passwd", users) < 0 ||
        mounts_make_file(AT_FDCWD, SCRATCH "/group", groups) < 0 ||
        chown(JAIL_HOME, jail->uid, jail->gid) < 0 || chown(JAIL_TRUST, jail->uid, jail->gid) < 0)
        return error_system(err, errno, "give the call a name and a home");
    return 0;
}

/* Pid 1 finds guarded paths by name, so the tool must not own the folders on the way to a grant.
 * In scratch space they get a tmpfs, which is sealed with the root. */
static int make_point(struct jail *jail, const char *path, bool folder)
{
    for (size_t i = 0; jail_owns_scratch(jail) && i < ARRAY_LEN(shared); i++) {
        size_t length = strlen(shared[i][1]);
        const char *end =
            path_within(path, shared[i][1]) && path[length] ? strchr(path + length + 1, '/') : NULL;
        AUTO_FREE char *first = end ? must(strndup(path, (size_t)(end - path))) : NULL;
        int r = first && mkdir(first, 0755) < 0 ? -errno : 0;
        if (!first || r == -EEXIST)
            continue;
        AUTO_CLOSE int fresh = r < 0 ? r : unseal(jail, first);
        if (fresh < 0)
            return fresh;
    }
    return make_path(jail, path, folder, NULL);
}

/* Any other grant has its host path, for which the base view has room. */
int make_workspace_point(struct jail *jail, struct error *err)
{
    const char *path = jail->spec.workspace_at;
    int r = path[0] ? make_point(jail, path, true) : 0;
    struct stat status;

    if (r == 0 && path[0] && lstat(path, &status) == 0 && !S_ISDIR(status.st_mode))
        r = -ENOTDIR;
    if (r == -EROFS || r == -ENOTDIR || r == -ENAMETOOLONG)
        return error_set(err, EINVAL,
                         "workspaceAt: no folder can be made at %.800s in the jail: %s; name a "
                         "path such as /workspace",
                         path, strerrordesc_np(-r));
    return r < 0 ? error_system(err, -r, "make room for %s", path) : 0;
}

int make_mount_points(struct jail *jail, struct error *err)
{
    const struct mount_plan *plan = &jail->plan;

    for (size_t i = 0; i < plan->count; i++) {
        const struct place *place = &plan->places[i];
        if (place->nested || place->access == ACCESS_NONE)
            continue;
        int r = make_point(jail, place->at.path, S_ISDIR(place->at.mode));
        if (r < 0)
            return error_system(err, -r, "make room for %s", place->at.path);
    }
    for (size_t i = 0; i < plan->links.count; i += 2) {
        const char *link = plan->links.items[i];
        int r = mount_plan_find(plan, link)
                    ? 0
                    : make_path(jail, link, false, plan->links.items[i + 1]);
        if (r < 0)
            return error_system(err, -r, "copy the link %s", link);
    }
    return 0;
}

int seal_root(struct jail *jail, struct error *err)
{
    /* Much of /proc asks only for uid 0, not for a capability. */
    if (jail->uid == 0)
        strv_add(&jail->unsealed, "/proc");
    STRV_FOREACH (path, &jail->unsealed) {
        int r = mounts_make_read_only(*path, false);
        if (r < 0)
            return error_system(err, -r, "make %s read-only", *path);
    }
    return 0;
}
