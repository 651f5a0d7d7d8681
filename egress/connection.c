#include "egress/connection.h"

#include <netinet/tcp.h>
#include <stdlib.h>

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct connection *connection = data;

    connection->expired(connection);
}

void connection_expect(struct connection *connection, int seconds, connection_step *expired)
{
    connection->expired = expired;
    evtimer_add(connection->timer, &(struct timeval){ .tv_sec = seconds });
}

struct connection *connection_new(struct server *server, int fd)
{
    struct connection *connection = must_calloc(1, sizeof(*connection));

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    server->connections++;
    connection->server = server;
    connection->host_fd = -1;
    connection->timer = must(evtimer_new(server->base, on_timer, connection));
    flow_init(&connection->up, server->base, connection);
    flow_init(&connection->down, server->base, connection);
    connection->tool_fd = connection->up.from = connection->down.to = fd;
    connection->up.failed = connection->down.failed = connection_abort;
    connection_expect(connection, ASK_SECONDS, connection_free);
    return connection;
}

void connection_free(struct connection *connection)
{
    connection->server->connections--;
    event_free(connection->timer);
    flow_done(&connection->up);
    flow_done(&connection->down);
    head_reset(&connection->request);
    head_reset(&connection->response);
    fd_close(&connection->tool_fd);
    fd_close(&connection->host_fd);
    free(connection);
}

void connection_abort(struct flow *flow, UNUSED int code)
{
    connection_free(flow->connection);
}

static void watch_idle(struct connection *connection);

static void check_idle(struct connection *connection)
{
    if (connection->up.moved || connection->down.moved)
        watch_idle(connection);
    else
        connection_free(connection);
}

static void watch_idle(struct connection *connection)
{
    connection->up.moved = connection->down.moved = false;
    connection_expect(connection, IDLE_SECONDS, check_idle);
}

static void on_dialed(void *data)
{
    struct connection *connection = data;

    connection->host_fd = connection->up.to = connection->down.from = connection->dial.fd;
    if (connection->host_fd >= 0) {
        connection->up.written_bytes = &connection->dial.row->sent_bytes;
        connection->down.read_bytes = &connection->dial.row->received_bytes;
    }
    watch_idle(connection);
    connection->dialed(connection);
}

void connection_dial(struct connection *connection, const struct host *target,
                     connection_step *dialed)
{
    /* With no timer and no flow at work, nothing can free the connection under the dial. */
    event_del(connection->timer);
    connection_hang_up(connection);
    connection->dialed = dialed;
    connection->dial = (struct dial){
        .server = connection->server, .target = *target, .done = on_dialed, .data = connection
    };
    dial_start(&connection->dial);
}

void connection_hang_up(struct connection *connection)
{
    flow_stop(&connection->up);
    flow_stop(&connection->down);
    fd_close(&connection->host_fd);
    connection->up.to = connection->down.from = -1;
}

static void on_tool_silent(struct flow *up)
{
    connection_free(up->connection);
}

/* Closing with unread input would reset the connection, and the tool might lose our answer. */
static void linger(struct flow *down)
{
    struct connection *connection = down->connection;

    shutdown(connection->tool_fd, SHUT_WR);
    connection_expect(connection, LINGER_SECONDS, connection_free);
    flow_discard(&connection->up, on_tool_silent);
}

void connection_finish(struct connection *connection)
{
    connection_hang_up(connection);
    connection->up.failed = connection->down.failed = connection_abort;
    connection_expect(connection, ASK_SECONDS, connection_free);
    flow_copy(&connection->down, 0, linger);
}

static void on_tunnel_end(struct flow *flow)
{
    struct connection *connection = flow->connection;

    shutdown(flow->to, SHUT_WR);
    if (flow == &connection->up)
        connection->up_ended = true;
    else
        connection->down_ended = true;
    if (connection->up_ended && connection->down_ended)
        connection_free(connection);
}

/* One side has gone, but the other flow may still hold its last bytes. That flow ends next. */
static void on_tunnel_failed(struct flow *flow, UNUSED int code)
{
    on_tunnel_end(flow);
}

void connection_tunnel(struct connection *connection)
{
    connection->up.failed = connection->down.failed = on_tunnel_failed;
    flow_copy(&connection->down, FLOW_ALL, on_tunnel_end);
    flow_copy(&connection->up, FLOW_ALL, on_tunnel_end);
}
