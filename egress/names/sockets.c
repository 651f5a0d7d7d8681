#include "egress/names/sockets.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#define QUIET (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define LOANS_MAX 64

static struct loan {
    int fd, family;
    bool is_lent;
} loans[LOANS_MAX];
static size_t loan_count;

static ares_socket_t open_socket(int family, int type, UNUSED int protocol, UNUSED void *data)
{
    if (type == SOCK_STREAM)
        return socket(family, SOCK_STREAM | QUIET, 0);
    for (struct loan *loan = loans; loan < loans + loan_count; loan++)
        if (loan->family == family && !loan->is_lent) {
            loan->is_lent = true;
            return loan->fd;
        }
    errno = EAFNOSUPPORT;
    return ARES_SOCKET_BAD;
}

/* A socket that is disconnected gets a new random port. What is left in it is thrown away. */
static int close_socket(ares_socket_t fd, UNUSED void *data)
{
    for (struct loan *loan = loans; loan < loans + loan_count; loan++)
        if (loan->fd == fd) {
            int r =
                connect(fd, &(struct sockaddr){ .sa_family = AF_UNSPEC }, sizeof(struct sockaddr));
            while (r == 0 && (recv(fd, NULL, 0, 0) >= 0 || errno == ECONNREFUSED))
                continue;
            loan->is_lent = false;
            return 0;
        }
    return close(fd);
}

static int connect_socket(ares_socket_t fd, const struct sockaddr *address, ares_socklen_t size,
                          UNUSED void *data)
{
    return connect(fd, address, size);
}

static ares_ssize_t receive(ares_socket_t fd, void *buffer, size_t size, int flags,
                            struct sockaddr *from, ares_socklen_t *from_size, UNUSED void *data)
{
    return recvfrom(fd, buffer, size, flags, from, from_size);
}

static ares_ssize_t send_parts(ares_socket_t fd, const struct iovec *parts, int count,
                               UNUSED void *data)
{
    ssize_t n = writev(fd, parts, count);

    /* That was the answer to the query before. Only one that is read moves both to the next server.
     */
    return n < 0 && errno == ECONNREFUSED ? writev(fd, parts, count) : n;
}

size_t sockets_provide(ares_channel channel)
{
    static const struct ares_socket_functions functions = { open_socket, close_socket,
                                                            connect_socket, receive, send_parts };
    struct ares_addr_port_node *servers = NULL;

    ares_get_servers_ports(channel, &servers);
    for (const struct ares_addr_port_node *server = servers; server && loan_count < LOANS_MAX;
         server = server->next) {
        int fd = socket(server->family, SOCK_DGRAM | QUIET, 0);
        if (fd >= 0)
            loans[loan_count++] = (struct loan){ .fd = fd, .family = server->family };
    }
    ares_free_data(servers);
    ares_set_socket_functions(channel, &functions, NULL);
    return loan_count;
}
