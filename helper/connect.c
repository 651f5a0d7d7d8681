/* Relays between the client's socket and a port of the jail's loopback. */

#include "helper/channel.h"
#include "helper/verbs.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define DIAL_SEC 10         /* for a listener whose queue is full */
#define FAREWELL_MSEC 30000 /* for the port to take more of what a client left behind */

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct flow {
    int from, to;
    size_t start, end; /* of the bytes that wait */
    bool over;
    char bytes[CHANNEL_CHUNK];
};

static int dial(const union address *address, socklen_t size)
{
    AUTO_CLOSE int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval patience = { .tv_sec = DIAL_SEC };
    union address own = { 0 };

    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        connect(fd, &address->any, size) < 0 || getsockname(fd, &own.any, &size) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ 0 }, sizeof(patience)) < 0)
        return errno == EINPROGRESS ? -ETIMEDOUT : -errno;
    /* A socket that happens to be given the free port that it asks for connects to itself. */
    return own.v4.sin_port == address->v4.sin_port ? -ECONNREFUSED : fd_take(&fd);
}

static int dial_loopback(uint16_t port)
{
    union address v4 = { .v4 = { .sin_family = AF_INET,
                                 .sin_port = htons(port),
                                 .sin_addr.s_addr = htonl(INADDR_LOOPBACK) } };
    union address v6 = { .v6 = { .sin6_family = AF_INET6,
                                 .sin6_port = htons(port),
                                 .sin6_addr = IN6ADDR_LOOPBACK_INIT } };
    int fd = dial(&v4, sizeof(v4.v4));

    if (fd != -ECONNREFUSED)
        return fd;
    fd = dial(&v6, sizeof(v6.v6));
    return fd == -EAFNOSUPPORT || fd == -EADDRNOTAVAIL || fd == -ENETUNREACH ? -ECONNREFUSED : fd;
}

/* Returns whether it moved any bytes. */
static bool advance(struct flow *flow)
{
    if (flow->over)
        return false;
    if (flow->start == flow->end) {
        ssize_t n = recv(flow->from, flow->bytes, sizeof(flow->bytes), MSG_DONTWAIT);
        flow->over = n == 0 || (n < 0 && errno != EAGAIN);
        if (flow->over)
            shutdown(flow->to, SHUT_WR);
        if (n <= 0)
            return false;
        flow->start = 0;
        flow->end = (size_t)n;
    }
    ssize_t n = send(flow->to, flow->bytes + flow->start, flow->end - flow->start, MSG_DONTWAIT);
    flow->over = n < 0 && errno != EAGAIN;
    if (flow->over)
        shutdown(flow->from, SHUT_RD);
    flow->start += (size_t)MAX(n, 0);
    return n > 0;
}

static struct pollfd awaited(const struct flow *flow)
{
    if (flow->over)
        return (struct pollfd){ .fd = -1 };
    return flow->start == flow->end ? (struct pollfd){ .fd = flow->from, .events = POLLIN }
                                    : (struct pollfd){ .fd = flow->to, .events = POLLOUT };
}

static void relay(struct flow *in, struct flow *out)
{
    for (bool hung_up = false;;) {
        bool moved = advance(in);
        moved |= advance(out);
        if (in->over && out->over)
            return;
        if (moved)
            continue;
        struct pollfd fds[] = { awaited(in), awaited(out), { .fd = hung_up ? -1 : in->from } };
        int ready = poll(fds, ARRAY_LEN(fds), hung_up ? FAREWELL_MSEC : -1);
        if (ready == 0 || (ready < 0 && errno != EINTR))
            return;
        if (fds[2].revents)
            hung_up = out->over = true;
    }
}

int errand_connect(uint16_t port, bool hands_over)
{
    /* The kernel limits descriptors in flight by real uid, and every jail needs the errand's. */
    if (hands_over && setresuid(geteuid(), (uid_t)-1, (uid_t)-1) < 0)
        return -errno;
    AUTO_CLOSE int fd = dial_loopback(port);
    int r = fd < 0 ? fd : channel_begin(hands_over ? fd : -1);

    if (r < 0)
        return r;
    if (hands_over) { /* it stays, so that the session is not idle */
        fd_close(&fd);
        return poll(&(struct pollfd){ .fd = STDIN_FILENO }, 1, -1) < 0 ? -errno : 0;
    }
    AUTO_FREE struct flow *flows = must_calloc(2, sizeof(*flows));
    flows[0].from = STDIN_FILENO;
    flows[0].to = flows[1].from = fd;
    flows[1].to = STDOUT_FILENO;
    relay(&flows[0], &flows[1]);
    return 0;
}
