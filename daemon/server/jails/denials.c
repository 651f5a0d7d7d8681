#include "daemon/server/jails/denials.h"

#include "daemon/server/base/loop.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define ANSWER_USEC 30

static void count(struct denial_counts *counts, const struct seccomp_data *data)
{
    bool makes_socket = data->nr == SYS_socket || data->nr == SYS_socketpair;
    int family = makes_socket ? (int)(data->args[0] & INT32_MAX) : NO_FAMILY;
    size_t i = 0;

    while (i < counts->kind_count &&
           (counts->kinds[i].call != data->nr || counts->kinds[i].family != family))
        i++;
    if (i < DENIED_CALLS_MAX) {
        counts->kinds[i].call = data->nr;
        counts->kinds[i].family = family;
        counts->kinds[i].count++;
        counts->kind_count = MAX(counts->kind_count, i + 1);
    }
}

/* Go tries Multipath TCP first and does without, so that is no denial to report. This is not a rule
 * in a list, where it would clash with an operator's own "fail" for the family. */
static bool tries_multipath(const struct seccomp_data *data)
{
    int family = (int)data->args[0];

    return data->nr == SYS_socket && (family == AF_INET || family == AF_INET6) &&
           (int)data->args[2] == IPPROTO_MPTCP;
}

static void on_rested(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct denials *denials = data;

    if (denials->on_denial)
        event_add(denials->on_denial, NULL);
}

/* Since there is no end to listening, a tenant's sessions get at most a tenth of the loop's time
 * for it. */
static struct denial_counts *route(struct denials *denials, pid_t thread)
{
    uint64_t begin = now_usec();
    struct denial_counts *counts = denials->route(denials->data, thread);

    if (!denials->rest)
        denials->rest = timer_new(on_rested, denials);
    event_del(denials->on_denial);
    *denials->rest_usec = MAX(*denials->rest_usec, begin) + 10 * (now_usec() - begin + ANSWER_USEC);
    timer_set(denials->rest, *denials->rest_usec - begin);
    return counts;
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
        if ((ready.revents & POLLHUP) && denials->emptied)
            denials->emptied(denials->data);
        return;
    }
    if (ioctl(fd, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
        return;

    struct denial_counts *counts =
        denials->route ? route(denials, (pid_t)notice.pid) : denials->counts;
    bool is_counted = counts->total < DENIALS_MAX;
    int call = notice.data.nr;
    counts->total += is_counted;
    /* A policy that ends calls cannot stop listening, so for it the cap is fatal too. */
    bool fatal = (call >= 0 && call < FILTER_CALLS_MAX && denials->filter->fatal[call]) ||
                 (denials->filter->has_fatal && counts->total >= DENIALS_MAX);
    bool reported = fatal || !tries_multipath(&notice.data);
    if (reported && is_counted)
        count(counts, &notice.data);
    if (fatal) {
        counts->fatal_call = call;
        if (!denials->route)
            event_drop(&denials->on_denial);
        denials->fatal(denials->data);
        return;
    }
    ioctl(fd, SECCOMP_IOCTL_NOTIF_SEND,
          &(struct seccomp_notif_resp){ .id = notice.id,
                                        .error = reported ? -EPERM : -EPROTONOSUPPORT });
    if (counts->total >= DENIALS_MAX && !denials->route)
        denials_done(denials);
}

void denials_init(struct denials *denials, struct denial_counts *counts, void (*fatal)(void *data),
                  void *data)
{
    *denials = (struct denials){ .counts = counts, .fd = -1, .fatal = fatal, .data = data };
}

void denials_listen(struct denials *denials, int listener_fd)
{
    denials_done(denials);
    denials->fd = listener_fd;
    denials->on_denial = event_watch(listener_fd, EV_READ, on_denial, denials);
}

void denials_done(struct denials *denials)
{
    event_drop(&denials->on_denial);
    event_drop(&denials->rest);
    fd_close(&denials->fd);
}
