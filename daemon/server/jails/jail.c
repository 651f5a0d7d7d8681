#include "daemon/server/jails/jail.h"

#include "daemon/monitor/spawn.h"
#include "daemon/monitor/uids.h"
#include "daemon/monitor/view.h"
#include "daemon/server/base/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static size_t count;

struct blueprint *blueprint_copy(const struct blueprint *original)
{
    int mounts_fd = fcntl(original->mounts_fd, F_DUPFD_CLOEXEC, 3);

    if (mounts_fd < 0)
        return NULL;
    struct blueprint *copy = must_calloc(1, sizeof(*copy));
    *copy = *original;
    copy->mounts_fd = mounts_fd;
    copy->spec = (struct pack){ 0 };
    pack_bytes(&copy->spec, original->spec.data, original->spec.size);
    account_ref(copy->tenant);
    settings_ref(copy->settings);
    return copy;
}

bool blueprint_equal(const struct blueprint *a, const struct blueprint *b)
{
    return a->tenant == b->tenant && a->settings == b->settings && a->filter == b->filter &&
           a->mounts_id == b->mounts_id && memcmp(&a->limits, &b->limits, sizeof(a->limits)) == 0 &&
           a->spec.size == b->spec.size && memcmp(a->spec.data, b->spec.data, a->spec.size) == 0;
}

void blueprint_free(struct blueprint *blueprint)
{
    if (!blueprint)
        return;
    fd_close(&blueprint->mounts_fd);
    account_unref(blueprint->tenant);
    settings_unref(blueprint->settings);
    free(blueprint->spec.data);
    free(blueprint);
}

/* After the shutdown the worker can send nothing more, and it starts no tool unannounced. */
void jail_call_off(struct jail *jail)
{
    int r = 0;

    if (jail->state == JAIL_OVER)
        return;
    jail->state = JAIL_OVER;
    event_del(jail->on_control);
    jail->may_have_run |= shutdown(jail->control_fd, SHUT_RD) < 0;
    while (r == 0 || r == -EMFILE) {
        AUTO_MESSAGE struct message message;
        r = message_receive(jail->control_fd, &message);
        jail->may_have_run |= r == 0 && message.type == MESSAGE_EXECUTING;
    }
    jail->may_have_run |= r != -ECONNRESET;
}

/* Returns whether there may be more to read. */
static bool receive(struct jail *jail)
{
    AUTO_MESSAGE struct message message = { 0 };
    int r = jail->state == JAIL_OVER ? -EAGAIN : message_receive(jail->control_fd, &message);

    if (r == -EAGAIN)
        return false;
    jail->may_have_run |= r == 0 && message.type == MESSAGE_EXECUTING;
    /* It has ended, or what it said was lost or out of turn. */
    if (r < 0 || !jail_state_accept(&jail->state, &message)) {
        jail->starved = r == -EMFILE;
        jail_call_off(jail);
        spawn_kill(jail->pidfd);
        return false;
    }
    if (jail->state == JAIL_OVER)
        event_del(jail->on_control);
    if (message.type == MESSAGE_FAILED)
        jail->may_have_run = false;
    if (message.type == MESSAGE_CONFINED) {
        jail->confined = message_read(&message, &jail->confinement, sizeof(jail->confinement));
        jail->listener_fd = fd_take(&message.fds[0]);
    }
    if (jail->tell)
        jail->tell(jail, &message);
    return true;
}

bool jail_has_unread_message(const struct jail *jail)
{
    struct pollfd control = { .fd = jail->control_fd, .events = POLLIN };

    return jail->state != JAIL_OVER && poll(&control, 1, 0) > 0;
}

static void on_control(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    receive(data);
}

static void jail_free(struct jail *jail)
{
    event_drop(&jail->on_control);
    event_drop(&jail->on_exit);
    fd_close(&jail->pidfd);
    fd_close(&jail->control_fd);
    fd_close(&jail->listener_fd);
    leaf_free(jail->leaf);
    blueprint_free(jail->blueprint);
    uids_give_back(jail->uid);
    free(jail);
}

/* The kernel reports pid 1's end only after every other process of its namespace is gone. */
static void on_worker_exit(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct jail *jail = data;

    while (jail->tell && receive(jail))
        ;
    spawn_reap(jail->pidfd);
    if (jail->tell)
        jail->tell(jail, NULL);
    jail_free(jail);
    count--;
}

static int start_worker(struct jail *jail, struct error *err)
{
    const struct template *template = template_current();
    int pair[2];

    if (uids_take(&jail->uid, err) < 0)
        return -err->code;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(err, errno, "make a socket pair");
    AUTO_CLOSE int theirs = pair[1];
    jail->control_fd = pair[0];
    if (fcntl(jail->control_fd, F_SETFL, O_NONBLOCK) < 0)
        return error_system(err, errno, "set up the control socket");

    AUTO_FREE char *uid = must_printf("%u", jail->uid);
    AUTO_FREE char *init_uid = must_printf("%u", uids_for_init());
    char *argv[] = { "tooljail-worker",
                     "jail",
                     uid,
                     init_uid,
                     jail->own_network ? "own-network" : "no-network",
                     NULL };
    struct spawn spawn = { .program_fd = supervisor.worker_fd,
                           .argv = argv,
                           .fds = { theirs, template->view_fd, template->network_fd },
                           .fd_count = 3,
                           .new_pid_namespace = true,
                           .cgroup_fd = -1 };
    jail->pidfd = spawn_start(&spawn, err);
    return MIN(jail->pidfd, 0);
}

int jail_new(bool own_network, struct jail **ret_jail, struct error *err)
{
    struct jail *jail = must_calloc(1, sizeof(*jail));

    *jail = (struct jail){
        .pidfd = -1, .control_fd = -1, .listener_fd = -1, .own_network = own_network
    };
    if (start_worker(jail, err) < 0) {
        jail_free(jail);
        return -err->code;
    }
    jail->on_control = event_watch(jail->control_fd, EV_READ, on_control, jail);
    jail->on_exit = event_watch(jail->pidfd, EV_READ, on_worker_exit, jail);
    count++;
    *ret_jail = jail;
    return 0;
}

int jail_furnish(struct jail *jail, const struct blueprint *blueprint, int caller_fd,
                 struct error *err)
{
    jail->blueprint = blueprint_copy(blueprint);
    if (!jail->blueprint)
        return error_system(err, errno, "hold the caller's mount namespace");
    if (leaf_new(blueprint->tenant, "call", &blueprint->limits, &jail->leaf, err) < 0)
        return -err->code;

    int fds[MESSAGE_FDS] = { [PLAN_FD_MOUNTS] = blueprint->mounts_fd,
                             [PLAN_FD_CALLER] = caller_fd,
                             [PLAN_FD_LEAF] = jail->leaf->fd,
                             [PLAN_FD_FILTER] = blueprint->filter->program_fd,
                             [PLAN_FD_ROOT_GROUP_FILTER] =
                                 blueprint->filter->root_group_program_fd };
    int r = message_send(jail->control_fd, MESSAGE_SPEC, blueprint->spec.data, blueprint->spec.size,
                         fds, MESSAGE_FDS);
    /* A worker that has failed has said why, and the owner is about to hear it. */
    return r < 0 && r != -EPIPE && r != -ECONNRESET ? error_system(err, -r, "send the plan") : 0;
}

void jail_discard(struct jail *jail)
{
    jail->tell = NULL;
    event_del(jail->on_control);
    spawn_kill(jail->pidfd);
}

size_t jail_count(void)
{
    return count;
}
