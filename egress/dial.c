#include "egress/dial.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

int dial_open_resolver(struct server *server, const struct strv *servers, struct error *err)
{
    static const char *const options[][2] = {
        { "timeout:", "2" },
        { "attempts:", "3" },
        { "max-inflight:", "512" }, /* two for each connection: no lookup waits for another */
        { "randomize-case:", "0" }, /* some forwarders do not keep the case */
        /* libevent tests a server that has failed by asking it for a name of its own choice. This
         * is the longest that it can be put off. */
        { "initial-probe-timeout:", "3600" },
    };
    struct evdns_base *dns = must(evdns_base_new(server->base, 0));

    server->dns = dns;
    for (size_t i = 0; i < ARRAY_LEN(options); i++)
        if (evdns_base_set_option(dns, options[i][0], options[i][1]) < 0)
            return error_set(err, EINVAL, "libevent refuses the option %s", options[i][0]);
    /* Either file may be missing. Search domains are not read: a grant means the name itself. */
    evdns_base_load_hosts(dns, "/etc/hosts");
    if (servers->count == 0)
        evdns_base_resolv_conf_parse(dns, DNS_OPTION_NAMESERVERS, "/etc/resolv.conf");
    STRV_FOREACH (address, servers)
        evdns_base_nameserver_ip_add(dns, *address); /* fails for a repeat, or without IPv6 */
    if (servers->count > 0 && evdns_base_count_nameservers(dns) == 0)
        return error_set(err, EINVAL, "none of the configured dnsServers can be used");
    return 0;
}

/* Counts one more in the target's row, or in the last row once the others are taken. */
static struct traffic_row *count_target(struct traffic_row *rows, const struct host *target)
{
    struct traffic_row *row = rows, *rest = rows + TRAFFIC_TARGETS;
    char text[HOST_TEXT_SIZE] = "";

    host_format(target, text);
    while (row < rest && row->count > 0 && !str_equal(row->target, text))
        row++;
    if (row < rest)
        memcpy(row->target, text, sizeof(text));
    row->count++;
    return row;
}

static void dial_fail(struct dial *dial, int code, const char *reason)
{
    char text[HOST_TEXT_SIZE];

    if (code == EPERM)
        count_target(dial->server->traffic->denied, &dial->target);
    host_format(&dial->target, text);
    error_set(&dial->error, code, "%s %s: %s", text,
              code == EPERM ? "is not allowed" : "cannot be reached", reason);
    dial->done(dial->data);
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

static void on_connected(evutil_socket_t fd, short what, void *data);

/* `code` is why the address before failed. */
static void try_next_address(struct dial *dial, int code)
{
    while (dial->tried < dial->count) {
        int fd = start_connecting(&dial->addresses[dial->tried++], dial->target.port);

        if (fd >= 0 && event_base_once(dial->server->base, fd, EV_WRITE, on_connected, dial,
                                       &(struct timeval){ .tv_sec = DIAL_SECONDS }) == 0)
            return;
        code = fd < 0 ? -fd : ENOMEM;
        if (fd >= 0)
            close(fd);
    }
    dial_fail(dial, code == EPERM ? EACCES : code, strerror(code)); /* a firewall is not a denial */
}

static void on_connected(evutil_socket_t fd, short what, void *data)
{
    struct dial *dial = data;
    int code = ETIMEDOUT;

    if (what & EV_WRITE)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof(code) });
    if (code) {
        close(fd);
        try_next_address(dial, code);
        return;
    }
    dial->fd = fd;
    dial->row = count_target(dial->server->traffic->reached, &dial->target);
    dial->done(dial->data);
}

static void keep_allowed(struct dial *dial, const struct evutil_addrinfo *found, int family)
{
    for (size_t end = dial->count + DIAL_ADDRESSES; found && dial->count < end;
         found = found->ai_next) {
        if (found->ai_family != family)
            continue;
        struct in6_addr address =
            family == AF_INET
                ? host_address_from_ipv4(&((struct sockaddr_in *)found->ai_addr)->sin_addr)
                : ((struct sockaddr_in6 *)found->ai_addr)->sin6_addr;
        const char *kind = rules_refuse_address(&dial->server->rules, &dial->target, &address);
        if (kind)
            dial->refused_kind = kind;
        else
            dial->addresses[dial->count++] = address;
    }
}

static void on_resolved(int result, struct evutil_addrinfo *found, void *data)
{
    struct dial *dial = data;
    char reason[160];

    keep_allowed(dial, found, AF_INET);
    keep_allowed(dial, found, AF_INET6);
    if (found)
        evutil_freeaddrinfo(found);
    if (dial->count > 0) {
        try_next_address(dial, 0);
    } else if (dial->refused_kind) {
        snprintf(reason, sizeof(reason),
                 "it resolves to a %s address, which needs a grant of that address or an entry in "
                 "the operator's privateHosts",
                 dial->refused_kind);
        dial_fail(dial, EPERM, reason);
    } else {
        dial_fail(dial, EHOSTUNREACH,
                  result == EVUTIL_EAI_NONAME ? "no such name" : "the name could not be resolved");
    }
}

void dial_start(struct dial *dial)
{
    static const struct evutil_addrinfo hints = { .ai_socktype = SOCK_STREAM,
                                                  .ai_protocol = IPPROTO_TCP };

    dial->fd = -1;
    dial->count = dial->tried = 0;
    dial->refused_kind = NULL;
    if (!rules_grant(&dial->server->rules, &dial->target)) {
        dial_fail(dial, EPERM, "this call was not granted that host (see --allow-host)");
    } else if (dial->target.literal) { /* only a grant of this very address covers it */
        dial->addresses[dial->count++] = dial->target.address;
        try_next_address(dial, 0);
    } else {
        evdns_getaddrinfo(dial->server->dns, dial->target.name, NULL, &hints, on_resolved, dial);
    }
}
