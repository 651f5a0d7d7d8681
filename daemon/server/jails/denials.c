#include "daemon/server/jails/denials.h"

#include "daemon/server/base/loop.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define NO_FAMILY (-1)
#define FAMILY(name) [name] = #name

static json_t *family_name(int family)
{
    static const char *const names[] = {
        FAMILY(AF_UNIX),   FAMILY(AF_INET), FAMILY(AF_INET6), FAMILY(AF_NETLINK),
        FAMILY(AF_PACKET), FAMILY(AF_KEY),  FAMILY(AF_RDS),   FAMILY(AF_CAN),
        FAMILY(AF_TIPC),   FAMILY(AF_ALG),  FAMILY(AF_VSOCK), FAMILY(AF_BLUETOOTH),
        FAMILY(AF_SMC),    FAMILY(AF_XDP),
    };

    if ((size_t)family < ARRAY_LEN(names) && names[family])
        return json_string(names[family]);
    return json_sprintf("%d", family);
}

static void count(struct denials *denials, const struct seccomp_data *data)
{
    bool makes_socket = data->nr == SYS_socket || data->nr == SYS_socketpair;
    int family = makes_socket ? (int)(data->args[0] & INT32_MAX) : NO_FAMILY;
    size_t i = 0;

    while (i < denials->call_count &&
           (denials->counts[i].call != data->nr || denials->counts[i].family != family))
        i++;
    if (i < DENIED_CALLS_MAX) {
        denials->counts[i].call = data->nr;
        denials->counts[i].family = family;
        denials->counts[i].count++;
        denials->call_count = MAX(denials->call_count, i + 1);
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
    denials->total++;
    /* A policy that ends calls cannot stop listening, so for it the cap is fatal too. */
    bool fatal = (call >= 0 && call < FILTER_CALLS_MAX && denials->filter->fatal[call]) ||
                 (denials->filter->has_fatal && denials->total >= DENIALS_MAX);
    bool reported = fatal || !tries_multipath(&notice.data);
    if (reported)
        count(denials, &notice.data);
    if (fatal) {
        denials->fatal_call = call;
        event_drop(&denials->on_denial);
        denials->fatal(denials->data);
        return;
    }
    ioctl(fd, SECCOMP_IOCTL_NOTIF_SEND,
          &(struct seccomp_notif_resp){ .id = notice.id,
                                        .error = reported ? -EPERM : -EPROTONOSUPPORT });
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
        json_t *denial = must(json_pack("{ss ss si}", "kind", "syscall", "target", name, "count",
                                        (int)denials->counts[i].count));
        if (denials->counts[i].family != NO_FAMILY)
            json_object_set_new(denial, "family", family_name(denials->counts[i].family));
        json_array_append_new(list, denial);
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
