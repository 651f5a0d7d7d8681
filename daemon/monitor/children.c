#include "daemon/monitor/children.h"

#include "daemon/monitor/carry.h"
#include "daemon/monitor/cgroup_root.h"
#include "daemon/monitor/settings.h"
#include "daemon/monitor/spawn.h"
#include "daemon/monitor/uids.h"
#include "lib/base/layout.h"
#include "proto/platform.h"
#include "proto/worker.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

static int exits_fd = -1;
static TAILQ_HEAD(, child) children = TAILQ_HEAD_INITIALIZER(children);
static struct child *first_orphan; /* every kept child after it is one too */

static int watch_exit(struct child *child, struct error *err)
{
    struct epoll_event exit = { .events = EPOLLIN, .data.ptr = child };

    if (epoll_ctl(exits_fd, EPOLL_CTL_ADD, child->pidfd, &exit) < 0)
        return error_system(err, errno, "watch a child");
    return 0;
}

int children_init(struct error *err)
{
    struct child *child;

    exits_fd = epoll_create1(EPOLL_CLOEXEC);
    if (exits_fd < 0)
        return error_system(err, errno, "watch for children");
    TAILQ_FOREACH (child, &children, link) { /* those of the last monitor */
        if (child->pidfd >= 0) {
            if (watch_exit(child, err) < 0)
                return -err->code;
            uids_mark_taken(child->uid);
        }
    }
    children_orphan_all();
    return exits_fd;
}

/* Gives `uid` back if it fails. */
static int child_start(const struct spawn *spawn, uid_t uid, enum child_state state,
                       struct child **ret_child, struct error *err)
{
    int pidfd = spawn_start(spawn, err);

    if (pidfd < 0) {
        uids_give_back(uid);
        return pidfd;
    }
    struct child *child = must_calloc(1, sizeof(*child));
    *child = (struct child){ .state = state, .uid = uid, .pidfd = pidfd, .launch_fd = -1 };
    if (watch_exit(child, err) < 0) { /* it has started no process, so the wait is short */
        spawn_kill(pidfd);
        spawn_reap(pidfd);
        close(pidfd);
        free(child);
        uids_give_back(uid);
        return -err->code;
    }
    *ret_child = child;
    handles_add(HANDLE_CHILD, &child->handle);
    TAILQ_INSERT_TAIL(&children, child, link);
    return 0;
}

int child_start_worker(bool own_network, struct child **ret_child, int *ret_control_fd,
                       struct error *err)
{
    AUTO_CLOSE int control = -1;
    AUTO_CLOSE int its_control = -1;
    AUTO_CLOSE int launch = -1;
    AUTO_CLOSE int its_launch = -1;
    uid_t uid;

    if (spawn_make_pair(&control, &its_control, err) < 0 ||
        spawn_make_pair(&launch, &its_launch, err) < 0 || uids_take(&uid, err) < 0)
        return -err->code;

    AUTO_FREE char *own = must_printf("%u", uid);
    AUTO_FREE char *init = must_printf("%u", uids_for_init());
    char *argv[] = {
        "tooljail-worker", "jail", own, init, own_network ? "own-network" : "no-network", NULL
    };
    struct spawn spawn = { .program = PROGRAM_WORKER,
                           .argv =
                               platform.is_rootless ? settings_current()->worker_argv.items : argv,
                           .fds = { its_control, settings_current()->view_fd,
                                    settings_current()->network_fd, its_launch },
                           .fd_count = 4,
                           .new_pid_namespace = true,
                           .cgroup_fd = -1 };
    if (child_start(&spawn, uid, CHILD_WAITING, ret_child, err) < 0)
        return -err->code;
    (*ret_child)->launch_fd = fd_take(&launch);
    *ret_control_fd = fd_take(&control);
    return 0;
}

int child_launch(struct child *worker, struct caller *caller, const char *leaf,
                 enum launch_kind kind, struct error *err)
{
    const struct monitor_settings *settings = &settings_current()->own;
    bool ahead = kind == LAUNCH_AHEAD, has_clerk = kind >= LAUNCH_STAGED;
    struct launch launch = { .ahead = ahead,
                             .allow_root_identity =
                                 !platform.traits.is_strict || settings->allow_root_identity,
                             .stage_expiry_usec = settings->stage_expiry_usec };

    if (caller)
        launch.caller = caller->identity;
    snprintf(launch.stages_path, sizeof(launch.stages_path), "%s/" STAGES_FOLDER,
             platform.state_dir[0] ? platform.state_dir : platform.default_state_dir);
    if (caller && !ahead && caller_look_at_mounts(caller, err) < 0)
        return -err->code;
    AUTO_FREE char *beside =
        must_printf("%s%s", leaf, kind == LAUNCH_STAGED ? STAGE_LEAF_SUFFIX : "");
    AUTO_CLOSE int leaf_fd = -1;
    AUTO_CLOSE int stage_leaf_fd = -1;
    if (cgroup_root_open_leaf(launch.caller.uid, leaf, &leaf_fd, err) < 0 ||
        (has_clerk && cgroup_root_open_leaf(launch.caller.uid, beside, &stage_leaf_fd, err) < 0))
        return -err->code;

    int fds[] = { [LAUNCH_FD_CALLER] = !caller ? -1
                                       : ahead ? caller->lasting_proc_fd
                                               : caller->proc_fd,
                  [LAUNCH_FD_LEAF] = leaf_fd,
                  [LAUNCH_FD_STAGE_LEAF] = stage_leaf_fd,
                  [LAUNCH_FD_CLERK] = has_clerk ? spawn_program_fd(PROGRAM_CLERK) : -1 };
    int r = message_send(worker->launch_fd, MESSAGE_LAUNCH, &launch, sizeof(launch), fds,
                         ARRAY_LEN(fds));
    /* A worker that has gone has told the server why. */
    if (r < 0 && r != -EPIPE && r != -ECONNRESET)
        return error_system(err, -r, "launch the worker");
    fd_close(&worker->launch_fd);
    worker->state = CHILD_LAUNCHED;
    worker->caller_uid = launch.caller.uid;
    return 0;
}

int child_start_proxy(struct child *worker, const char *leaf, const int fds[MESSAGE_FDS],
                      struct child **ret_child, struct error *err)
{
    static char *const argv[] = { "tooljail-egress", NULL };
    AUTO_CLOSE int leaf_fd = -1;
    int r = cgroup_root_open_leaf(worker->caller_uid, leaf, &leaf_fd, err);
    struct spawn spawn = { .program = PROGRAM_EGRESS,
                           .argv = argv,
                           .fds = { fds[0], fds[1], fds[2], fds[3] },
                           .fd_count = 4,
                           .cgroup_fd = leaf_fd };

    if (r < 0 || uids_take(&spawn.uid, err) < 0)
        return -err->code;
    if (child_start(&spawn, spawn.uid, CHILD_COMPLETE, ret_child, err) < 0)
        return -err->code;
    worker->state = CHILD_COMPLETE;
    (*ret_child)->caller_uid = worker->caller_uid;
    return 0;
}

static void free_if_over(struct child *child)
{
    if (!child->ended || child->pidfd >= 0)
        return;
    TAILQ_REMOVE(&children, child, link);
    free(child);
}

static void end(struct child *child)
{
    if (child->pidfd >= 0)
        spawn_kill(child->pidfd);
    fd_close(&child->launch_fd);
    for (size_t i = 0; child->is_kept && i < KEPT_FDS; i++)
        fd_close(&child->kept_fds[i]);
    child->is_kept = false;
    child->ended = true;
    free_if_over(child);
}

void child_end(struct child *child)
{
    handles_remove(HANDLE_CHILD, &child->handle);
    end(child);
}

void child_keep(struct child *child, int fds[KEPT_FDS])
{
    for (size_t i = 0; i < KEPT_FDS; i++)
        child->kept_fds[i] = fd_take(&fds[i]);
    child->is_kept = true;
}

static void end_unless_kept(void *data)
{
    struct child *child = data;

    if (!child->is_kept)
        end(child);
}

static struct child *first_kept(struct child *from)
{
    while (from && !from->is_kept)
        from = TAILQ_NEXT(from, link);
    return from;
}

void children_orphan_all(void)
{
    handles_clear(HANDLE_CHILD, end_unless_kept);
    first_orphan = first_kept(TAILQ_FIRST(&children));
}

bool children_have_orphans(void)
{
    return first_orphan != NULL;
}

struct child *children_adopt(void)
{
    struct child *child = first_orphan;

    if (child) {
        first_orphan = first_kept(TAILQ_NEXT(child, link));
        handles_put(HANDLE_CHILD, &child->handle);
    }
    return child;
}

void children_end_orphans(void)
{
    for (struct child *child; (child = children_adopt());)
        child_end(child);
}

/* The kernel reports pid 1's end only after every other process of its namespace is gone, so no
 * process has the uid any more. */
bool children_reap(struct exit_event *ret_event)
{
    struct epoll_event exit;

    if (epoll_wait(exits_fd, &exit, 1, 0) != 1)
        return false;
    struct child *child = exit.data.ptr;
    bool is_orphan = child->is_kept && !handles_find(HANDLE_CHILD, child->handle.number);
    ret_event->handle = is_orphan ? 0 : child->handle.number;
    ret_event->status = spawn_reap(child->pidfd);
    epoll_ctl(exits_fd, EPOLL_CTL_DEL, child->pidfd, NULL); /* a new child may hold a copy */
    fd_close(&child->pidfd);
    uids_give_back(child->uid);
    free_if_over(child);
    return true;
}

static void carry_child(struct child *child)
{
    child->state = (enum child_state)carry_number("state", child->state);
    child->uid = (uid_t)carry_number("uid", child->uid);
    child->caller_uid = (uid_t)carry_number("caller-uid", child->caller_uid);
    carry_fd("pidfd", &child->pidfd);
    child->is_kept = carry_number("kept", child->is_kept);
    child->ended = !child->is_kept;
    for (size_t i = 0; child->is_kept && i < KEPT_FDS; i++)
        carry_fd("kept-fd", &child->kept_fds[i]);
}

/* Each begins with its handle, and a 0 ends the list. */
void children_carry(void)
{
    struct child *child;

    TAILQ_FOREACH (child, &children, link) { /* a monitor that reads has none yet */
        carry_number("child", child->handle.number);
        carry_child(child);
    }
    for (uint64_t number; (number = carry_number("child", 0)) != 0;) {
        child = must_calloc(1, sizeof(*child));
        *child = (struct child){ .handle.number = number, .launch_fd = -1 };
        carry_child(child);
        TAILQ_INSERT_TAIL(&children, child, link);
    }
}
