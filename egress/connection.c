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
    LIST_INSERT_HEAD(&server->newest_first, connection, link);
    connection->tool.fd = fd;
    connection->host.fd = connection->dial.fd = -1;
    connection->scrub.shared = &server->needles;
    connection->timer = must(evtimer_new(server->base, on_timer, connection));
    flow_init(&connection->up, server->base, connection);
    flow_init(&connection->down, server->base, connection);
    connection->up.from = connection->down.to = &connection->tool;
    connection->up.to = connection->down.from = &connection->host;
    connection->up.failed = connection->down.failed = connection_abort;
    connection_expect(connection, ASK_SECONDS, connection_free);
    return connection;
}

void connection_free(struct connection *connection)
{
    connection->server->connections--;
    LIST_REMOVE(connection, link);
    connection_hang_up(connection);
    event_free(connection->timer);
    flow_done(&connection->up);
    flow_done(&connection->down);
    head_reset(&connection->request);
    head_reset(&connection->response);
    scrub_done(&connection->scrub);
    leg_close(&connection->tool);
    free(connection);
}

void connection_abort(struct flow *flow, UNUSED int code)
{
    connection_free(flow->connection);
}

static void check_idle(struct connection *connection)
{
    if (connection->up.moved || connection->down.moved)
        connection_watch_idle(connection);
    else
        connection_free(connection);
}

void connection_watch_idle(struct connection *connection)
{
    connection->up.moved = connection->down.moved = false;
    connection_expect(connection, IDLE_SECONDS, check_idle);
}

void connection_hang_up(struct connection *connection)
{
    flow_stop(&connection->up);
    flow_stop(&connection->down);
    dial_stop(&connection->dial);
    leg_close(&connection->host);
    connection->is_dialed = false;
}

bool connection_tool_has_ended(const struct connection *connection)
{
    struct tcp_info info = { .tcpi_state = TCP_ESTABLISHED };

    getsockopt(connection->tool.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
    return info.tcpi_state == TCP_CLOSE_WAIT || info.tcpi_state == TCP_CLOSE;
}

static void on_tool_silent(struct flow *up)
{
    connection_free(up->connection);
}

/* Closing with unread input would reset the connection, and the tool might lose our answer. */
static void linger(struct flow *down)
{
    struct connection *connection = down->connection;

    leg_end_writing(&connection->tool);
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

void connection_end_flow(struct flow *flow)
{
    struct connection *connection = flow->connection;

    leg_end_writing(flow->to);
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
    connection_end_flow(flow);
}

void connection_begin_tunnel(struct connection *connection)
{
    connection->up_ended = false;
    connection->up.failed = connection->down.failed = on_tunnel_failed;
}

void connection_tunnel(struct connection *connection)
{
    connection_begin_tunnel(connection);
    flow_copy(&connection->down, FLOW_ALL, connection_end_flow);
    flow_copy(&connection->up, FLOW_ALL, connection_end_flow);
}
