/* The caller's files: opened where and as the caller would, then mounted by descriptor. */

#include "proto/platform.h"
#include "worker/base/credentials.h"
#include "worker/base/idmap.h"
#include "worker/base/mounts.h"
#include "worker/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define GRANT_ATTRIBUTES (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

int receive_spec(struct jail *jail, struct error *err)
{
    struct launch launch;
    int r = message_receive(WORKER_MONITOR_FD, &jail->launch);

    close(WORKER_MONITOR_FD);
    if (r < 0 || jail->launch.type != MESSAGE_LAUNCH ||
        !message_read(&jail->launch, &launch, sizeof(launch)))
        return error_system(err, r < 0 ? -r : EBADMSG, "learn who the caller is");
    r = message_receive(WORKER_CONTROL_FD, &jail->spec_message);
    if (r < 0 || jail->spec_message.type != MESSAGE_SPEC)
        return error_system(err, r < 0 ? -r : EBADMSG, "receive the jail spec");
    r = jail_spec_unpack(jail->spec_message.body, jail->spec_message.size, &jail->spec, err);
    jail->spec.caller = launch.caller;
    jail->made_ahead = launch.ahead;
    jail->has_cgroup = jail->launch.fds[LAUNCH_FD_LEAF] >= 0;
    jail->allow_root_identity = launch.allow_root_identity;
    jail->stages_path = must(strndup(launch.stages_path, sizeof(launch.stages_path)));
    jail->stage_expiry_usec = launch.stage_expiry_usec;
    if (r == 0 &&
        ((!jail->has_cgroup && !platform.is_rootless) ||
         jail_spec_has_layers(&jail->spec) != (jail->launch.fds[LAUNCH_FD_CLERK] >= 0) ||
         (jail->launch.fds[LAUNCH_FD_CALLER] < 0 && jail->spec.stage.verb != STAGE_SWEEP)))
        return error_system(err, EBADMSG, "match the jail spec with its launch");
    return r;
}

int open_caller_mounts(struct jail *jail, struct error *err)
{
    struct stat theirs, ours;

    jail->caller_mounts_fd = platform.is_rootless ? fcntl(jail->host_mounts_fd, F_DUPFD_CLOEXEC, 0)
                                                  : openat(jail->launch.fds[LAUNCH_FD_CALLER],
                                                           "ns/mnt", O_RDONLY | O_CLOEXEC);
    if (jail->caller_mounts_fd < 0)
        return errno == ENOENT || errno == ESRCH || errno == EACCES
                   ? error_set(err, EPERM, CALLER_HAS_EXITED)
                   : error_system(err, errno, "open the caller's mount namespace");
    if (jail->spec.n.any_path)
        return 0;
    AUTO_CLOSE int owner = ioctl(jail->caller_mounts_fd, NS_GET_USERNS);
    bool is_above = owner < 0 && errno == EPERM; /* it lies outside the supervisor's own */
    if (!is_above && (owner < 0 || fstat(owner, &theirs) < 0 ||
                      fstatat(jail->proc_fd, "self/ns/user", &ours, 0) < 0))
        return error_system(err, errno, "find whose the caller's mounts are");
    if (is_above || !same_file(&theirs, &ours))
        return error_set(err, EPERM,
                         "your ceiling names folders, and in a user namespace of your own any "
                         "folder could be mounted there");
    return 0;
}

int visit_caller(struct jail *jail, struct error *err)
{
    if (setns(jail->caller_mounts_fd, CLONE_NEWNS) < 0)
        return error_system(err, errno, "enter the caller's mount namespace");
    fd_close(&jail->caller_mounts_fd);
    /* Before the mount plan, so that no change of mounts after it is missed. */
    if (!jail->made_ahead)
        fd_close(&jail->mountinfo_fd);
    else if (!platform.is_rootless && (jail->mountinfo_fd = openat(jail->proc_fd, "self/mountinfo",
                                                                   O_RDONLY | O_CLOEXEC)) < 0)
        return error_system(err, errno, "watch the caller's mounts");
    return 0;
}

int leave_caller(struct jail *jail, struct error *err)
{
    if (setns(jail->mounts_fd, CLONE_NEWNS) < 0)
        return error_system(err, errno, "return to the jail's mount namespace");
    if (!platform.is_rootless || !jail->made_ahead) { /* else check_plan needs the copy */
        fd_close(&jail->host_mounts_fd);
        fd_close(&jail->host_root_fd);
    }
    if (jail->plan.layer_count == 0) /* else the stagehand takes it */
        fd_close(&jail->mounts_fd);
    return 0;
}

static bool is_namespace_root(int fd)
{
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    struct found ours = { .fd = -1 }, theirs = { .fd = -1 };
    bool same = resolve_exact(root, "/", &ours) == 0 && resolve_exact(fd, "/", &theirs) == 0 &&
                found_equal(&ours, &theirs);

    found_done(&ours);
    found_done(&theirs);
    return same;
}

static int become_caller(const struct jail *jail, struct error *err)
{
    struct credentials caller = caller_credentials(jail);

    return credentials_become(&caller, err) < 0 ? error_set(err, EIO, "%s", err->message) : 0;
}

int plan_mounts(struct jail *jail, struct error *err)
{
    AUTO_CLOSE int root = open_caller_root(jail, jail->launch.fds[LAUNCH_FD_CALLER]);

    if (root < 0)
        return error_set(err, ESRCH, "cannot open the caller's root folder; has it exited?");
    if (!jail->spec.n.any_path && !is_namespace_root(root))
        return error_set(
            err, EPERM,
            "your ceiling names folders, and under a chroot any folder could stand in for them");
    if ((jail->spec.stage.verb <= STAGE_USE && scout_ahead(jail, root, err) < 0) ||
        become_caller(jail, err) < 0 || mount_plan_make(&jail->spec, root, &jail->plan, err) < 0)
        return -err->code;
    choose_copies(jail);
    return 0;
}

int move_workspace(struct jail *jail, struct error *err)
{
    return mount_plan_move(&jail->plan, jail->spec.workspace_at, err);
}

/* This caller is the server's word, so nothing is told of its files but that they differ. */
int check_plan(struct jail *jail, struct error *err)
{
    struct pollfd changes[] = { { .fd = jail->mountinfo_fd, .events = POLLPRI },
                                { .fd = jail->link_fd } }; /* the tool's process may have died */
    AUTO_MESSAGE struct message order = { 0 };
    struct mount_plan now = { 0 };
    bool is_untouched = false;

    if (!jail->made_ahead)
        return 0; /* planned for this very request */
    int r = message_receive(WORKER_CONTROL_FD, &order);
    if (r < 0 || order.type != MESSAGE_RECHECK)
        return error_system(err, r < 0 ? -r : EBADMSG, "wait for a request");
    AUTO_CLOSE int root = open_caller_root(jail, order.fds[0]);
    bool is_same =
        root >= 0 && poll(changes, ARRAY_LEN(changes), 0) == 0 && become_caller(jail, err) == 0 &&
        scout_finds_the_same(jail, root, &is_untouched, err) &&
        mount_plan_remake(&jail->spec, root, is_untouched ? &jail->plan : NULL, &now, err) == 0 &&
        mount_plan_move(&now, jail->spec.workspace_at, err) == 0 &&
        mount_plan_equal(&now, &jail->plan);
    mount_plan_done(&now);
    return is_same ? 0 : error_set(err, ESTALE, "the caller's files or mounts have changed");
}

/* Returns 1 if some file system cannot be id-mapped. */
static int clone_places(struct jail *jail, bool mapped, struct error *err)
{
    const struct place *owner = NULL;
    AUTO_CLOSE int userns = -1;

    for (size_t i = 0; i < jail->plan.count; i++) {
        const struct place *place = &jail->plan.places[i];
        fd_close(&jail->trees[i]);
        if (place->access == ACCESS_NONE || place->layer || place->copy)
            continue;
        if (mapped && (!owner || owner->uid != place->uid || owner->gid != place->gid)) {
            fd_close(&userns);
            owner = place;
            userns = idmap_open(
                jail->proc_fd,
                (struct idmap){ owner->uid, jail->uid, owner->gid, jail->gid, .is_alone = false },
                err);
            if (userns < 0)
                return error_set(err, EIO, "%s", err->message);
        }
        uint64_t attributes =
            GRANT_ATTRIBUTES | (place->access == ACCESS_READ ? MOUNT_ATTR_RDONLY : 0);
        int tree = mounts_clone(place->at.fd, "", attributes, userns);
        if (mapped && (tree == -EINVAL || tree == -EPERM))
            return 1;
        if (tree < 0)
            return error_set(err, EIO, "copy the mount of %s: %s", place->at.path,
                             strerrordesc_np(-tree));
        jail->trees[i] = tree;
    }
    return clone_rootfs(jail, mapped, err);
}

/* The same for the layers. Under the caller's uid, each is still mapped if it can be. */
static int clone_layers(struct jail *jail, struct error *err)
{
    uint64_t attributes =
        GRANT_ATTRIBUTES | (jail->spec.stage.verb == STAGE_COMMIT ? 0 : MOUNT_ATTR_RDONLY);

    for (size_t i = 0; i < jail->plan.layer_count; i++) {
        const struct layer *layer = &jail->plan.layers[i];
        struct lower *lower = &jail->lowers[i];
        struct idmap map = { layer->uid, jail->uid, layer->gid, jail->gid, .is_alone = true };
        fd_close(&lower->tree);
        fd_close(&lower->userns_fd);
        if (!platform.is_rootless && (lower->userns_fd = idmap_open(jail->proc_fd, map, err)) < 0)
            return error_set(err, EIO, "%s", err->message);
        int tree = platform.is_rootless
                       ? -EPERM
                       : mounts_clone(layer->at.fd, "", attributes, lower->userns_fd);
        lower->is_mapped = tree != -EINVAL && tree != -EPERM;
        if (!lower->is_mapped && !jail->callers_uid)
            return 1;
        if (!lower->is_mapped && layer->at.uid != jail->uid) /* the overlay's top would be ours */
            return error_set(err, EPERM, "%s: %s is %s, where only its owner can stage or cache it",
                             layer->rule->origin, layer->at.path,
                             platform.is_rootless ? "another user's, and this is rootless mode"
                                                  : "on a file system that cannot be id-mapped");
        lower->tree = lower->is_mapped ? tree : mounts_clone(layer->at.fd, "", attributes, -1);
        if (lower->tree < 0)
            return error_set(err, EIO, "copy the mount of %s: %s", layer->at.path,
                             strerrordesc_np(-lower->tree));
    }
    return 0;
}

/* The caller's own uid; for root, the owner of the workspace or else of the first grant. */
static int fall_back_to_caller(struct jail *jail, struct error *err)
{
    const struct mount_plan *plan = &jail->plan;
    const struct place *place = plan->workspace ? mount_plan_find(plan, plan->workspace) : NULL;
    const struct place image = { .uid = plan->rootfs.uid, .gid = plan->rootfs.gid };

    for (size_t i = 0; !place && i < plan->count; i++)
        if (plan->places[i].access != ACCESS_NONE)
            place = &plan->places[i];
    if (!place && plan->rootfs.rule)
        place = &image;
    if (!place || (place->uid == 0 && !jail->allow_root_identity))
        return error_set(
            err, EPERM,
            "a grant is on a file system that cannot be id-mapped, and the call would run as "
            "uid 0; give the workspace to another user, or configure allowRootIdentity");
    jail->callers_uid = true;
    jail->uid = place->uid;
    jail->gid = place->gid;
    return clone_places(jail, false, err) < 0 ? -err->code : clone_layers(jail, err);
}

int clone_grants(struct jail *jail, struct error *err)
{
    jail->uid = jail->own_uid;
    jail->gid = jail->own_gid;
    jail->callers_uid = platform.is_rootless;
    jail->trees = must_calloc(jail->plan.count, sizeof(int));
    for (size_t i = 0; i < jail->plan.count; i++)
        jail->trees[i] = -1;
    jail->lowers = must_calloc(jail->plan.layer_count, sizeof(struct lower));
    for (size_t i = 0; i < jail->plan.layer_count; i++)
        jail->lowers[i] = (struct lower){ .tree = -1, .userns_fd = -1 };

    int r = clone_places(jail, !platform.is_rootless, err);
    if (r == 0)
        r = clone_layers(jail, err);
    return r == 1 ? fall_back_to_caller(jail, err) : r;
}

static int attach_place(int root, const struct place *place, int *tree)
{
    struct found target = { .fd = -1 };
    int r = place->is_made ? mounts_make_path(root, place->at.path, true, NULL) : 0;

    if (r == 0)
        r = resolve_exact(root, place->at.path, &target);
    if ((r == -ENOENT || r == -ENOTDIR || r == -ELOOP) && place->access == ACCESS_NONE &&
        !place->nested)
        return 0; /* not in the view anyway, or left out of an image */
    /* Another call may be renaming things in the same workspace. */
    if (r == 0 && place->nested && !place->is_made &&
        (target.device != place->at.device || target.inode != place->at.inode))
        r = -ESTALE;
    if (r == 0 && place->access == ACCESS_NONE) {
        *tree = mounts_clone(AT_FDCWD, S_ISDIR(target.mode) ? HIDDEN_FOLDER : HIDDEN_FILE,
                             MOUNT_ATTR_RDONLY, -1);
        r = MIN(*tree, 0);
    }
    if (r == 0)
        r = mounts_attach(*tree, target.fd, "");
    found_done(&target);
    return r;
}

/* The kernel gives a mount's id to no other while a descriptor holds it, so `tree` stays open. */
static int note_hidden(struct jail *jail, int *tree)
{
    struct statx status;

    if (statx(fd_take(tree), "", AT_EMPTY_PATH, STATX_MNT_ID, &status) < 0)
        return -errno;
    jail->hidden_mounts[jail->hidden_count++] = status.stx_mnt_id;
    return 0;
}

/* A mount point cannot be renamed. Counts each new one in `mounts`. */
static int pin_folders(int root, const char *path, size_t outer_length, size_t *mounts)
{
    AUTO_FREE char *way = must_strdup(path);
    int r = 0;

    for (char *end = way + outer_length; r == 0 && (end = strchr(end + 1, '/')); *end = '/') {
        AUTO_FOUND struct found folder = { .fd = -1 };
        struct statx status;
        *end = '\0';
        if ((r = resolve_exact(root, way, &folder)) < 0)
            return r;
        if (statx(folder.fd, "", AT_EMPTY_PATH, 0, &status) < 0)
            return -errno;
        if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
            continue;
        ++*mounts;
        AUTO_CLOSE int tree = mounts_clone(folder.fd, "", 0, -1);
        r = tree < 0 ? tree : mounts_attach(tree, folder.fd, "");
    }
    return r;
}

/* An overlay lacks the host's hidden files, but an earlier call may have left one of that name in
 * the stage. All pins come first, since a pin would copy the mounts that hide. In a session, pid 1
 * sees to this as it does for any hidden path that appears. */
static int hide_staged(struct jail *jail, int root, bool pins, struct error *err)
{
    size_t mounts = jail->plan.count;

    STRV_FOREACH (path, &jail->plan.watched_hidden) {
        const struct place *around = mount_plan_find(&jail->plan, *path);
        AUTO_FOUND struct found at = { .fd = -1 };
        AUTO_CLOSE int tree = -1;
        if (!around || !around->layer || !path_is_tidy(*path) || jail->spec.n.is_session)
            continue;
        int r = resolve_exact(root, *path, &at);
        if (r == -ENOENT || r == -ENOTDIR || r == -ELOOP || r == -EACCES || r == -ENAMETOOLONG)
            continue;
        if (r == 0 && pins)
            r = pin_folders(root, *path, strlen(around->at.path), &mounts);
        else if (r == 0 &&
                 (r = attach_place(root, &(struct place){ at, .access = ACCESS_NONE }, &tree)) ==
                     0 &&
                 tree >= 0)
            r = note_hidden(jail, &tree);
        if (r < 0)
            return error_system(err, -r, "hide %s", *path);
        if (++mounts > PLACES_MAX) /* with the one that is to hide it */
            return error_set(err, EINVAL, "the call needs more than %d mounts", PLACES_MAX);
    }
    return 0;
}

/* Under the tool's ids, since NFS and FUSE let only those look inside. */
int attach_grants(struct jail *jail, struct error *err)
{
    struct credentials tool = jail_credentials(jail);
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);

    tool.capabilities = CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_DAC_READ_SEARCH);
    if (root < 0)
        return error_system(err, errno, "open the jail's root");
    if (credentials_become(&tool, err) < 0)
        return -err->code;
    jail->hidden_mounts =
        must_calloc(jail->plan.count + jail->plan.watched_hidden.count, sizeof(uint64_t));
    for (size_t i = 0; i < jail->plan.count; i++) {
        const struct place *place = &jail->plan.places[i];
        AUTO_CLOSE int tree = jail->trees[i];
        int r = place->copy ? 0 : attach_place(root, place, &tree);
        if (r == 0 && place->access == ACCESS_NONE && tree >= 0)
            r = note_hidden(jail, &tree);
        if (r < 0)
            return error_system(err, -r, "mount %s", place->at.path);
    }
    if (jail->plan.layer_count > 0 &&
        (hide_staged(jail, root, true, err) < 0 || hide_staged(jail, root, false, err) < 0))
        return -err->code;
    return credentials_become_root(err);
}
