#include "daemon/denials.h"

#include "daemon/supervisor.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>

static void count(struct denials *denials, int call)
{
    size_t i = 0;

    while (i < denials->call_count && denials->counts[i].call != call)
        i++;
    if (i < DENIED_CALLS_MAX) {
        denials->counts[i].call = call;
        denials->counts[i].count++;
        denials->call_count = MAX(denials->call_count, i + 1);
    }
    denials->total++;
}

static void on_denial(evutil_socket_t fd, short what UNUSED, void *data)
{
    struct denials *denials = data;
    struct pollfd ready = { .fd = fd, .events = POLLIN };
    struct seccomp_notif notice = { 0 };

    /* libevent reports a hang-up as readable, and receiving would then block for good. */
    if (poll(&ready, 1, 0) <= 0 || !(ready.revents & POLLIN)) {
        if (ready.revents & POLLHUP)
            event_drop(&denials->on_denial);
        return;
    }
    if (ioctl(fd, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
        return;

    int call = notice.data.nr;
    count(denials, call);
    /* A policy that ends calls cannot stop listening, so for it the cap is fatal too. */
    if ((call >= 0 && call < FILTER_CALLS_MAX && denials->filter->fatal[call]) ||
        (denials->filter->has_fatal && denials->total >= DENIALS_MAX)) {
        denials->fatal_call = call;
        event_drop(&denials->on_denial);
        denials->fatal(denials->data);
        return;
    }
    ioctl(fd, SECCOMP_IOCTL_NOTIF_SEND,
          &(struct seccomp_notif_resp){ .id = notice.id, .error = -EPERM });
    if (denials->total >= DENIALS_MAX)
        denials_done(denials);
}

void denials_listen(struct denials *denials, int listener_fd)
{
    denials_done(denials);
    denials->fd = listener_fd;
    denials->on_denial = event_watch(listener_fd, EV_READ, on_denial, denials);
}

void denials_report(const struct denials *denials, json_t *list, json_t *warnings)
{
    for (size_t i = 0; i < denials->call_count; i++) {
        AUTO_FREE char *name = filter_call_name(denials->counts[i].call);
        json_array_append_new(list, json_pack("{ss ss si}", "kind", "syscall", "target", name,
                                              "count", (int)denials->counts[i].count));
    }
    if (denials->total >= DENIALS_MAX || denials->call_count == DENIED_CALLS_MAX)
        json_array_append_new(
            warnings,
            json_sprintf("Only the first %d forbidden system calls, of %d kinds, were counted.",
                         DENIALS_MAX, DENIED_CALLS_MAX));
}

void denials_done(struct denials *denials)
{
    event_drop(&denials->on_denial);
    fd_close(&denials->fd);
}
