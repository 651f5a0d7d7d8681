/* The stagehand mounts a jail's overlays. With a stage it stays, with its capabilities, to have the
 * changes counted and to mount the overlay anew after a checkpoint.
 *
 * It has a mount namespace and a cgroup of its own, and hears only from pid 1: a type, and no
 * bytes. Its real uid is the server's, so nothing in the jail can signal it. */

#include "worker/base/mounts.h"
#include "worker/init/disk.h"
#include "worker/stage/clerk.h"
#include "worker/stage/overlay.h"
#include "worker/stage/steps.h"
#include "worker/stage/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#define CAPABILITIES                                                                               \
    (CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_SYS_CHROOT) | CAPABILITY(CAP_DAC_OVERRIDE) |       \
     CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_CHOWN) | CAPABILITY(CAP_FOWNER) |            \
     CAPABILITY(CAP_SETUID) | CAPABILITY(CAP_SETGID))

#define PATIENCE_USEC (2 * USEC_PER_SEC)

static int backstage_fd = -1;
static dev_t overlay_device; /* the stage's; 0 while it has none */
static int *mounted;         /* by place: the overlay's mount in the jail */

static int become_stagehand(const struct jail *jail, struct error *err)
{
    struct credentials stagehand = jail_credentials(jail);

    stagehand.real_uid = jail->cgroup_owner;
    stagehand.capabilities = CAPABILITIES;
    stagehand.for_good = true;
    return credentials_become(&stagehand, err);
}

static int mount_layer(const struct jail *jail, size_t layer, struct error *err)
{
    AUTO_FREE char *path = overlay_path(layer);
    struct error fault;
    struct stat status;
    int r = overlay_mount(jail, layer, err);

    if (become_stagehand(jail, &fault) < 0 || (r == 0 && stat(path, &status) < 0))
        _exit(1);
    if (r == 0 && layer == 0)
        overlay_device = status.st_dev;
    return r;
}

static int clone_for(const struct place *place)
{
    AUTO_FREE char *path = overlay_path(place->layer - 1);

    return mounts_clone(AT_FDCWD, path, place->access == ACCESS_READ ? MOUNT_ATTR_RDONLY : 0, -1);
}

static void enter(int mounts_fd)
{
    if (setns(mounts_fd, CLONE_NEWNS) < 0)
        _exit(1);
}

static bool unmount(const struct jail *jail, int fd)
{
    char name[32];

    snprintf(name, sizeof(name), "self/fd/%d", fd);
    return fchdir(jail->proc_fd) == 0 && umount2(name, MNT_DETACH) == 0;
}

/* By name for the copies that pid 1 has stacked there, and by descriptor in case a folder above was
 * renamed. A failure keeps the lock, which pid 1 holds too. */
static void detach(const struct jail *jail, const struct place *place)
{
    AUTO_CLOSE int tree = fd_take(&mounted[place - jail->plan.places]);

    for (;;) {
        AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
        AUTO_FOUND struct found at = { .fd = -1 };
        if (resolve_exact(root, place->at.path, &at) < 0 || at.device != overlay_device)
            break;
        if (!unmount(jail, at.fd))
            _exit(1);
    }
    if (tree >= 0 && !unmount(jail, tree) && errno != EINVAL)
        _exit(1);
}

static void unmount_stage(const struct jail *jail)
{
    AUTO_FREE char *path = overlay_path(0);

    enter(jail->mounts_fd);
    for (const struct place *place = jail->plan.places;
         place < jail->plan.places + jail->plan.count; place++)
        if (place->layer == 1)
            detach(jail, place);
    enter(backstage_fd);
    umount2(path, MNT_DETACH);
    overlay_device = 0;
}

static int attach(const struct jail *jail, const struct place *place)
{
    AUTO_CLOSE int tree = clone_for(place);
    AUTO_FOUND struct found at = { .fd = -1 };

    enter(jail->mounts_fd);
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    int r = tree < 0 ? tree : resolve_exact(root, place->at.path, &at);
    if (r == 0)
        r = mounts_attach(tree, at.fd, "");
    if (r == 0)
        mounted[place - jail->plan.places] = fd_take(&tree);
    enter(backstage_fd);
    return r;
}

/* A chore that was refused or cut short keeps its lock until it has died. */
static int come_back(const struct jail *jail, struct error *err)
{
    for (uint64_t end_usec = now_usec() + PATIENCE_USEC;
         flock(stage.data_fd, LOCK_EX | LOCK_NB) < 0; usleep(USEC_PER_MSEC))
        if (now_usec() > end_usec)
            return error_set(err, EAGAIN,
                             "the stage is being committed, checkpointed or rolled back");
    int r = disk_store_is_full(store_fd) ? error_set(err, EAGAIN, STORE_IS_FULL)
                                         : mount_layer(jail, 0, err);
    for (size_t i = 0; i < jail->plan.count && r == 0; i++) {
        const struct place *place = &jail->plan.places[i];
        if (place->layer == 1 && (r = attach(jail, place)) < 0) {
            error_system(err, -r, "mount %s again", place->at.path);
            unmount_stage(jail);
        }
    }
    if (r < 0)
        flock(stage.data_fd, LOCK_UN);
    return r;
}

/* Most calls on a new stage write nothing, and need no clerk. */
static bool is_untouched(void)
{
    AUTO_CLOSEDIR DIR *first = fdopendir(openat(stage.layers_tree, "0", FOLDER_FLAGS));
    int names = 0;

    errno = 0;
    while (first && names <= 2 && readdir(first))
        names++;
    return names == 2 && errno == 0 && file_exists(stage.layers_tree, "1") == 0 &&
           file_exists(stage.notes_tree, STAGE_SEEN) == 0;
}

static struct stage_counts count(const struct jail *jail)
{
    struct stage_counts counts = { .state = COUNT_DONE };
    struct error err;
    int ends[2];

    if (is_untouched())
        return counts;
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return (struct stage_counts){ .state = COUNT_NONE };
    bool good = clerk_run(jail, "count", -1, ends[1], &err) == 0 &&
                read(ends[0], &counts, sizeof(counts)) == sizeof(counts);
    counts.state = good ? COUNT_DONE : COUNT_NONE;
    close(ends[0]);
    close(ends[1]);
    return counts;
}

static struct stage_counts leave(const struct jail *jail)
{
    if (overlay_device == 0)
        return (struct stage_counts){ .state = COUNT_NONE };
    unmount_stage(jail);
    struct stage_counts counts = count(jail);
    if (counts.state == COUNT_DONE)
        unlinkat(stage.notes_tree, STAGE_OPENED, 0);
    futimens(stage.folder_fd, NULL);
    flock(stage.data_fd, LOCK_UN);
    return counts;
}

static struct stage_counts end(const struct jail *jail)
{
    struct stage_counts counts = leave(jail);
    struct error ignored;

    if (!jail->spec.stage.name[0] && store_remove(jail, &ignored) < 0)
        counts.state = COUNT_NONE; /* which has the server ask for a sweep */
    futimens(stage.folder_fd, NULL);
    flock(stage.folder_fd, LOCK_UN);
    return counts;
}

/* Before Landlock ABI 6, a session's background process can signal the clerk that counts. */
static void end_stopped_clerk(int signal UNUSED, siginfo_t *child, void *context UNUSED)
{
    if (child->si_code == CLD_STOPPED)
        kill(child->si_pid, SIGKILL);
}

static void serve(const struct jail *jail, int socket)
{
    struct sigaction action = { .sa_sigaction = end_stopped_clerk,
                                .sa_flags = SA_SIGINFO | SA_RESTART };

    sigaction(SIGCHLD, &action, NULL);
    sigprocmask(SIG_SETMASK, &action.sa_mask, NULL);
    for (bool goes_on = true; goes_on;) {
        AUTO_MESSAGE struct message asked;
        struct error err = { 0 };
        if (message_receive_small(socket, &asked) < 0)
            return;
        goes_on = asked.type != HAND_END;
        if (asked.type == HAND_LEAVE) {
            leave(jail);
        } else if (asked.type == HAND_RETURN) {
            if (overlay_device == 0)
                come_back(jail, &err);
            message_send(socket, asked.type, &err, sizeof(err), NULL, 0);
        } else {
            struct stage_counts counts = goes_on ? count(jail) : end(jail);
            message_send(socket, asked.type, &counts, sizeof(counts), NULL, 0);
        }
    }
}

static int set_up(const struct jail *jail, int socket, struct error *err)
{
    const struct mount_plan *plan = &jail->plan;

    if ((backstage_fd = openat(jail->proc_fd, "self/ns/mnt", O_RDONLY | O_CLOEXEC)) < 0)
        return error_system(err, errno, "open the stagehand's mount namespace");
    if (overlays_prepare(jail, err) < 0 || become_stagehand(jail, err) < 0)
        return -err->code;
    for (size_t i = 0; i < plan->layer_count; i++)
        if (mount_layer(jail, i, err) < 0)
            return -err->code;
    mounted = must_calloc(plan->count, sizeof(int));
    for (size_t i = 0; i < plan->count; i++) {
        if (!plan->places[i].layer)
            continue;
        int r = mounted[i] = clone_for(&plan->places[i]);
        if (r < 0 || (r = message_send(socket, HAND_TREE, NULL, 0, &mounted[i], 1)) < 0)
            return error_system(err, -r, "hand the overlay over");
    }
    return 0;
}

/* What the stagehand has no use for; pid 1 keeps those. */
static void drop_jails_descriptors(struct jail *jail)
{
    close(WORKER_CONTROL_FD);
    fd_close(&jail->launch.fds[LAUNCH_FD_CALLER]);
    for (size_t i = 0; i < jail->plan.count; i++) {
        fd_close(&jail->plan.places[i].at.fd);
        fd_close(&jail->trees[i]);
    }
    for (size_t i = 0; i < jail->plan.rootfs.count; i++) {
        fd_close(&jail->parts[i].fd);
        fd_close(&jail->parts[i].tree);
    }
    found_done(&jail->plan.rootfs.at);
}

/* Pid 1 keeps only the stage's locks, so that they last as long as the jail. */
static void drop_stagehands_descriptors(struct jail *jail)
{
    int *fds[] = { &jail->mounts_fd, &store_fd,         &stage.info_fd,
                   &stage.userns_fd, &stage.notes_tree, &stage.layers_tree };

    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        fd_close(fds[i]);
    for (size_t i = 0; i < jail->plan.layer_count; i++) {
        fd_close(&jail->lowers[i].tree);
        fd_close(&jail->lowers[i].userns_fd);
    }
}

/* It sends no signal at its end, so pid 1's waits for the tool's processes pass it by.
 * It is born with its copy of the base view, before pid 1 puts an image or the caller's links
 * there: a clerk that is not static starts with that view's loader, which nothing confines. */
int start_stagehand(struct jail *jail, struct error *err)
{
    int leaf = jail->launch.fds[LAUNCH_FD_STAGE_LEAF], link[2];
    struct stat status = { .st_uid = getuid() };

    if (jail->plan.layer_count == 0)
        return 0;
    for (size_t i = 0; i < jail->plan.layer_count; i++)
        fd_close(&jail->plan.layers[i].at.fd);
    if ((jail->has_cgroup && fstat(leaf, &status) < 0) ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0 ||
        (jail->stagehand = fork_into(leaf, CLONE_NEWNS, 0)) < 0)
        return error_system(err, errno, "start a process");
    close(link[jail->stagehand != 0]);
    if (jail->stagehand != 0) {
        jail->stagehand_fd = link[0];
        drop_stagehands_descriptors(jail);
        return 0;
    }
    jail->cgroup_owner = status.st_uid;
    drop_jails_descriptors(jail);
    if (set_up(jail, link[1], err) < 0)
        message_send(link[1], HAND_TREE, err, sizeof(*err), NULL, 0);
    else if (jail->spec.stage.verb == STAGE_USE)
        serve(jail, link[1]);
    _exit(0);
}

int receive_overlays(struct jail *jail, struct error *err)
{
    for (size_t i = 0; i < jail->plan.count; i++) {
        AUTO_MESSAGE struct message said = { 0 };
        int r = jail->plan.places[i].layer ? message_receive_small(jail->stagehand_fd, &said) : 1;
        if (r < 0)
            return error_system(err, -r, "hear from the stagehand");
        if (r == 0 && message_read(&said, err, sizeof(*err)))
            return -err->code;
        if (r == 0)
            jail->trees[i] = fd_take(&said.fds[0]);
    }
    if (jail->spec.stage.verb != STAGE_USE) /* with only caches, it is done */
        fd_close(&jail->stagehand_fd);
    return 0;
}
