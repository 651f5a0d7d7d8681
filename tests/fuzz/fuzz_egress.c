/* The input is what a tool sends to a proxy with no grants, which therefore dials nothing. Then it
 * is taken for a host's response. */
#include "egress/accept.h"
#include "egress/body.h"
#include "egress/connection.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static struct traffic traffic;
static struct server server = { .traffic = &traffic, .rules.routes_fd = -1 };

static void on_body_end(struct flow *flow)
{
    connection_free(flow->connection);
}

static void on_response_line(struct flow *flow)
{
    struct head *response = &flow->connection->response;
    struct error err;
    int r = head_add_response_line(response, flow->in, flow->size, &err);

    flow->size = 0;
    if (r < 0) {
        connection_free(flow->connection);
    } else if (r == 0) {
        flow_read_line(flow, on_response_line);
    } else {
        head_write_response(response, THEN_KEEP, flow->out);
        body_copy(flow, response, response->framing, on_body_end);
    }
}

static void echo_response(struct server *shared, int fd)
{
    struct connection *connection = connection_new(shared, fd);

    head_reset(&connection->response);
    connection->up.to = fd;
    flow_read_line(&connection->up, on_response_line);
}

static void feed(void (*serve)(struct server *, int), const uint8_t *data, size_t size)
{
    char answer[4096];
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0 ||
        write(pair[0], data, size) < 0)
        abort();
    shutdown(pair[0], SHUT_WR);
    serve(&server, pair[1]);
    while (server.connections > 0) {
        event_base_loop(server.base, EVLOOP_NONBLOCK);
        while (read(pair[0], answer, sizeof(answer)) > 0)
            continue;
    }
    close(pair[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!server.base) {
        signal(SIGPIPE, SIG_IGN);
        server.base = must(event_base_new());
    }
    feed(accept_connection, data, size);
    feed(echo_response, data, size);
    if (traffic.reached[0].count > 0)
        abort();
    return 0;
}
