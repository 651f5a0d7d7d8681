#include "egress/dial.h"

#include "egress/tally.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>

void dial_set_unreachable(struct dial *dial, int code, const char *reason)
{
    char text[HOST_TEXT_SIZE];

    host_format(&dial->target, text);
    error_set(&dial->error, code == EPERM ? EACCES : code, /* a firewall is not a denial */
              "%s cannot be reached%s: %s", text,
              dial->is_to_upstream ? " through the upstream proxy" : "", reason);
}

static void fail(struct dial *dial, int code, const char *reason)
{
    dial_set_unreachable(dial, code, reason);
    dial->done(dial->data);
}

static void deny(struct dial *dial, const char *reason)
{
    char text[HOST_TEXT_SIZE];

    tally_host(dial->server->traffic->denied, &dial->target);
    host_format(&dial->target, text);
    error_set(&dial->error, EPERM, "%s is not allowed: %s", text, reason);
    dial->done(dial->data);
}

static void deny_address(struct dial *dial, const char *kind)
{
    AUTO_FREE char *reason = must_printf("it resolves to a %s address, which needs a grant of that "
                                         "address or an entry in the operator's privateHosts",
                                         kind);

    deny(dial, reason);
}

/* With `seconds` at 0 there is no time limit. */
static void await(struct dial *dial, int fd, int seconds, event_callback_fn next)
{
    if (dial->event)
        event_free(dial->event);
    dial->event = must(event_new(dial->server->base, fd, fd < 0 ? 0 : EV_WRITE, next, dial));
    if (seconds > 0)
        must(event_add(dial->event, &(struct timeval){ .tv_sec = seconds }) == 0 ? dial : NULL);
}

/* Returns a socket on which connecting has begun, or a negative errno. */
static int start_connecting(const struct in6_addr *address, uint16_t port)
{
    struct sockaddr_in6 six = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
    struct sockaddr_in four = { .sin_family = AF_INET, .sin_port = htons(port) };
    bool ipv4 = IN6_IS_ADDR_V4MAPPED(address);
    AUTO_CLOSE int fd =
        socket(ipv4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    six.sin6_addr = *address;
    memcpy(&four.sin_addr, address->s6_addr + 12, sizeof(four.sin_addr));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    int r = ipv4 ? connect(fd, (struct sockaddr *)&four, sizeof(four))
                 : connect(fd, (struct sockaddr *)&six, sizeof(six));
    return r < 0 && errno != EINPROGRESS ? -errno : fd_take(&fd);
}

static const struct host *next_hop(const struct dial *dial)
{
    return dial->is_to_upstream ? &dial->server->rules.upstream.host : &dial->target;
}

static void on_connected(evutil_socket_t fd, short what, void *data);

/* `code` is why the address before failed. */
static void try_next_address(struct dial *dial, int code)
{
    while (dial->tried < dial->count) {
        int fd = start_connecting(&dial->addresses[dial->tried++], next_hop(dial)->port);

        if (fd >= 0) {
            dial->fd = fd;
            await(dial, fd, DIAL_SECONDS, on_connected);
            return;
        }
        code = -fd;
    }
    fail(dial, code, strerror(code));
}

static void on_connected(evutil_socket_t fd, short what, void *data)
{
    struct dial *dial = data;
    int code = ETIMEDOUT;

    if (what & EV_WRITE)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof(code) });
    if (code) {
        fd_close(&dial->fd);
        try_next_address(dial, code);
    } else {
        dial->done(dial->data);
    }
}

/* Returns the kind of an address that was left out, if any was. The upstream proxy's are the
 * operator's choice, and all pass. */
static const char *keep_allowed(struct dial *dial, bool ipv4)
{
    const struct lookup *lookup = dial->lookup;
    size_t end = dial->count + DIAL_ADDRESSES;
    const char *refused_kind = NULL;

    for (const struct in6_addr *address = lookup->addresses;
         address < lookup->addresses + lookup->count && dial->count < end; address++) {
        if ((IN6_IS_ADDR_V4MAPPED(address) != 0) != ipv4)
            continue;
        const char *kind = dial->is_to_upstream
                               ? NULL
                               : rules_refuse_address(&dial->server->rules, &dial->target, address);
        if (kind)
            refused_kind = kind;
        else
            dial->addresses[dial->count++] = *address;
    }
    return refused_kind;
}

static void on_resolved(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct dial *dial = data;
    const char *four = keep_allowed(dial, true), *six = keep_allowed(dial, false);

    if (dial->count > 0)
        try_next_address(dial, 0);
    else if (four || six)
        deny_address(dial, six ? six : four);
    else
        fail(dial, EHOSTUNREACH, dial->lookup->problem);
}

static void look_up(struct dial *dial, const char *name, int seconds, event_callback_fn next)
{
    lookup_release(dial->lookup);
    await(dial, -1, seconds, next);
    dial->lookup = lookup_start(dial->server->resolver, name, dial->event);
}

static void reach_next_hop(struct dial *dial)
{
    if (next_hop(dial)->literal) { /* only a grant of this very address covers a target's */
        dial->addresses[dial->count++] = next_hop(dial)->address;
        try_next_address(dial, 0);
    } else {
        look_up(dial, next_hop(dial)->name, 0, on_resolved);
    }
}

/* The upstream proxy may take any of the addresses, and may know names that this host does not. */
static void on_checked(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct dial *dial = data;
    const char *kind = NULL;

    if (dial->lookup->was_refused) {
        fail(dial, EHOSTUNREACH, dial->lookup->problem);
        return;
    }
    for (size_t i = 0; i < dial->lookup->count && !kind; i++)
        kind =
            rules_refuse_address(&dial->server->rules, &dial->target, &dial->lookup->addresses[i]);
    lookup_release(dial->lookup);
    dial->lookup = NULL;
    if (kind)
        deny_address(dial, kind);
    else
        reach_next_hop(dial);
}

void dial_start(struct dial *dial, const struct host *target)
{
    const struct rules *rules = &dial->server->rules;

    dial->target = *target;
    dial->count = dial->tried = 0;
    dial->is_to_upstream = upstream_is_for(&rules->upstream, target);
    if (!grants_reach(&rules->grants, target))
        deny(dial, "this call was not granted that host (see --allow-host)");
    else if (dial->is_to_upstream && !target->literal)
        look_up(dial, target->name, DIAL_CHECK_SECONDS, on_checked);
    else
        reach_next_hop(dial);
}

void dial_stop(struct dial *dial)
{
    lookup_release(dial->lookup);
    if (dial->event)
        event_free(dial->event);
    fd_close(&dial->fd);
    dial->lookup = NULL;
    dial->event = NULL;
}

bool dial_is_still_allowed(const struct dial *dial)
{
    const struct rules *rules = &dial->server->rules;

    for (size_t i = 0; i < dial->count && !dial->is_to_upstream; i++)
        if (rules_refuse_address(rules, &dial->target, &dial->addresses[i]))
            return false;
    return grants_reach(&rules->grants, &dial->target);
}
