#include "egress/address.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>

/* The first match decides. */
static const struct {
    const char *range, *kind;
} kinds[] = {
    { "127.0.0.0/8", "loopback" },
    { "10.0.0.0/8", "private" },
    { "172.16.0.0/12", "private" },
    { "192.168.0.0/16", "private" },
    { "100.64.0.0/10", "private" },    /* carrier-grade NAT */
    { "168.63.129.16/32", "private" }, /* Azure's services for its own machines */
    { "169.254.0.0/16", "link-local" },
    { "224.0.0.0/4", "multicast" },
    { "0.0.0.0/8", "reserved" },
    { "192.0.0.0/24", "reserved" },
    { "198.18.0.0/15", "reserved" },
    { "240.0.0.0/4", "reserved" },
    { "0.0.0.0/0", NULL },
    { "::1/128", "loopback" },
    { "fc00::/7", "private" },
    { "fe80::/10", "link-local" },
    { "ff00::/8", "multicast" },
    { "2001::/32", "reserved" }, /* Teredo */
    { "2000::/3", NULL },
};

static bool within(const char *text, const struct in6_addr *address)
{
    struct host_range range;
    struct error ignored;

    return host_range_parse(text, &range, &ignored) == 0 && host_range_contains(&range, address);
}

struct in6_addr address_unwrap(const struct in6_addr *address)
{
    if (within("64:ff9b::/96", address))
        return host_address_from_ipv4(address->s6_addr + 12);
    if (within("2002::/16", address))
        return host_address_from_ipv4(address->s6_addr + 2);
    return *address;
}

const char *address_kind(const struct in6_addr *address)
{
    struct in6_addr inner = address_unwrap(address);

    for (size_t i = 0; i < ARRAY_LEN(kinds); i++)
        if (within(kinds[i].range, &inner))
            return kinds[i].kind;
    return "reserved";
}

int address_open_routes(void)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);

    return fd < 0 ? -errno : fd;
}

/* Asks as `ip route get` does. Unlike a list of the interfaces' addresses, this knows ranges that
 * are routed to the host as a whole. The kernel has answered by the time that send returns. */
bool address_is_own(int routes_fd, const struct in6_addr *address)
{
    bool ipv4 = IN6_IS_ADDR_V4MAPPED(address);
    unsigned size = ipv4 ? 4 : 16;
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr attribute;
        uint8_t destination[16];
    } question = {
        .header = { .nlmsg_len = NLMSG_LENGTH(sizeof(struct rtmsg) + RTA_LENGTH(size)),
                    .nlmsg_type = RTM_GETROUTE,
                    .nlmsg_flags = NLM_F_REQUEST },
        .route = { .rtm_family = ipv4 ? AF_INET : AF_INET6, .rtm_dst_len = 8 * size },
        .attribute = { .rta_len = RTA_LENGTH(size), .rta_type = RTA_DST },
    };
    struct {
        struct nlmsghdr header;
        union {
            struct rtmsg route;
            int error;
        };
    } answer;

    memcpy(question.destination, address->s6_addr + 16 - size, size);
    if (send(routes_fd, &question, question.header.nlmsg_len, 0) < 0 ||
        recv(routes_fd, &answer, sizeof(answer), 0) != sizeof(answer))
        return true;
    if (answer.header.nlmsg_type != NLMSG_ERROR)
        return answer.route.rtm_type != RTN_UNICAST;
    return answer.error != -ENETUNREACH && answer.error != -EHOSTUNREACH &&
           answer.error != -EOPNOTSUPP;
}
