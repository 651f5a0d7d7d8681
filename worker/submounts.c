/* A grant brings the mounts below it along. These steps refuse the ones that cannot come. */

#include "proto/platform.h"
#include "worker/base/credentials.h"
#include "worker/base/mountinfo.h"
#include "worker/steps.h"

#include <errno.h>

/* The place that the mount is in, or that is on it. NULL if the jail would see nothing of it. */
static const struct place *place_touching(const struct mount_plan *plan,
                                          const struct mountinfo *mount)
{
    const struct place *place = mount_plan_find(plan, mount->point);

    if (place && (place->access != ACCESS_NONE ||
                  (place->nested && str_equal(place->at.path, mount->point))))
        return place;
    for (place = plan->places; place < plan->places + plan->count; place++)
        if (place->access != ACCESS_NONE && place->at.mount_id == mount->id)
            return place;
    return NULL;
}

static bool is_kernels(const struct mountinfo *mount)
{
    static const char *const kernel[] = {
        "proc",      "sysfs",   "cgroup",     "cgroup2", "cpuset",  "devtmpfs",
        "devpts",    "mqueue",  "debugfs",    "tracefs", "bpf",     "securityfs",
        "configfs",  "nsfs",    "efivarfs",   "pstore",  "fusectl", "binfmt_misc",
        "selinuxfs", "smackfs", "rpc_pipefs", "nfsd",    "resctrl",
    };

    for (size_t i = 0; i < ARRAY_LEN(kernel); i++)
        if (str_equal(mount->type, kernel[i]))
            return true;
    return false;
}

static int refuse_kernels(const struct rule *rule, const struct mountinfo *mount, struct error *err)
{
    return error_set(err, EPERM,
                     "%s: the host's %s is mounted at %.800s; hide it or name a narrower folder",
                     rule->origin, mount->type, mount->point);
}

static const struct layer *layer_above(const struct mount_plan *plan, const char *path)
{
    for (const struct layer *layer = plan->layers; layer < plan->layers + plan->layer_count;
         layer++)
        if (path_within(path, layer->at.path) && !str_equal(path, layer->at.path))
            return layer;
    return NULL;
}

/* Whether the jail would get that mount with its image, or what the mount covers. */
static bool is_in_rootfs(const struct rootfs *rootfs, const struct mountinfo *mount)
{
    const char *inner = rootfs_inner_path(rootfs, mount->point);

    return rootfs->rule &&
           (rootfs->at.mount_id == mount->id || (inner && rootfs_find(rootfs, inner)));
}

/* The kernel leaves an unbindable mount out of a copy, and any mount out of an overlay, and so
 * shows the files that it covers. */
int check_submounts(struct jail *jail, struct error *err)
{
    AUTO_MOUNTINFO struct mountinfo mounts = { 0 };

    if (credentials_become_root(err) < 0) /* hidepid can hide a process from its own uid */
        return error_set(err, EIO, "%s", err->message);
    int r = jail->made_ahead || platform.is_rootless
                ? mountinfo_open(&mounts, jail->proc_fd, "self/mountinfo")
                : mountinfo_open(&mounts, jail->launch.fds[LAUNCH_FD_CALLER], "mountinfo");

    while (r >= 0 && (r = mountinfo_next(&mounts)) > 0) {
        const struct place *place = mounts.unbindable ? place_touching(&jail->plan, &mounts) : NULL;
        const struct rootfs *rootfs = &jail->plan.rootfs;
        if (place || (mounts.unbindable && is_in_rootfs(rootfs, &mounts)))
            return error_set(err, EPERM,
                             "%s: an unbindable mount cannot be brought into a jail; name another "
                             "folder, or run `mount --make-private` on %s",
                             (place ? place->rule : rootfs->rule)->origin, mounts.point);
        if (rootfs->rule && is_kernels(&mounts) && is_in_rootfs(rootfs, &mounts))
            return refuse_kernels(rootfs->rule, &mounts, err);
        jail->has_submounts |= jail->plan.workspace &&
                               path_within(mounts.point, jail->plan.workspace) &&
                               !str_equal(mounts.point, jail->plan.workspace);
        const struct layer *layer = layer_above(&jail->plan, mounts.point);
        if (layer)
            return error_set(err, EINVAL,
                             "%s: a folder with a mount below it cannot be staged or cached; "
                             "unmount %s, or name a narrower folder",
                             layer->rule->origin, mounts.point);
        for (size_t i = 0; i < jail->plan.layer_count; i++)
            if (jail->plan.layers[i].at.mount_id == mounts.id && is_kernels(&mounts))
                return refuse_kernels(jail->plan.layers[i].rule, &mounts, err);
    }
    return r < 0 ? error_set(err, EIO, "cannot read the caller's mounts") : 0;
}

/* None of these can be id-mapped, so only a call that did without a map can have one. */
int check_file_systems(struct jail *jail, struct error *err)
{
    AUTO_MOUNTINFO struct mountinfo mounts = { 0 };

    if (!jail->callers_uid && !jail->has_unmapped_parts)
        return 0;
    int r = mountinfo_open(&mounts, jail->proc_fd, "self/mountinfo");
    while (r >= 0 && (r = mountinfo_next(&mounts)) > 0) {
        const struct place *place = mount_plan_find(&jail->plan, mounts.point);
        if (place && place->access != ACCESS_NONE && is_kernels(&mounts))
            return refuse_kernels(place->rule, &mounts, err);
        if (is_kernels(&mounts) && rootfs_find(&jail->plan.rootfs, mounts.point))
            return refuse_kernels(jail->plan.rootfs.rule, &mounts, err);
    }
    return r < 0 ? error_set(err, EIO, "cannot read the jail's mounts") : 0;
}
