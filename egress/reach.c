#include "egress/reach.h"

#include "egress/tally.h"

#include <string.h>

static void finish(struct connection *connection)
{
    connection->up.failed = connection->down.failed = connection_abort;
    connection_watch_idle(connection);
    connection->dialed(connection);
}

static void give_up(struct connection *connection)
{
    connection_hang_up(connection);
    evbuffer_drain(connection->up.out, evbuffer_get_length(connection->up.out));
    finish(connection);
}

static void fail(struct connection *connection, int code, const char *reason)
{
    dial_set_unreachable(&connection->dial, code, reason);
    give_up(connection);
}

static void on_late(struct connection *connection)
{
    fail(connection, ETIMEDOUT, strerror(ETIMEDOUT));
}

static void on_tls_failed(struct flow *down, UNUSED int code)
{
    AUTO_FREE char *reason = verifier_explain(down->from->tls);

    fail(down->connection, EPROTO, reason);
}

static void on_verified(struct flow *down)
{
    finish(down->connection);
}

static void on_connected(struct connection *connection)
{
    struct server *server = connection->server;
    struct traffic_row *row = tally_host(server->traffic->reached, &connection->dial.target);

    connection->host.sent_bytes = &row->sent_bytes;
    connection->host.received_bytes = &row->received_bytes;
    if (connection->purpose != FOR_HTTPS) {
        finish(connection);
        return;
    }
    leg_start_tls(&connection->host,
                  verifier_connect_to(&server->verifier, &connection->dial.target));
    connection->down.failed = on_tls_failed;
    flow_shake_hands(&connection->down, on_verified);
}

static void on_upstream_failed(struct flow *flow, UNUSED int code)
{
    fail(flow->connection, EPROTO, "it gave no proper answer");
}

/* Only the status reaches the tool: the rest of a refusal may repeat the credentials. */
static void on_upstream_line(struct flow *down)
{
    struct connection *connection = down->connection;
    struct error err;
    int r = head_add_response_line(&connection->response, down->in, down->size, &err);

    down->size = 0;
    if (r < 0) {
        on_upstream_failed(down, -r);
    } else if (r == 0) {
        flow_read_line(down, on_upstream_line);
    } else if (connection->response.status / 100 == 2) {
        on_connected(connection);
    } else {
        AUTO_FREE char *reason = must_printf("it answered %d", connection->response.status);
        fail(connection, EHOSTUNREACH, reason);
    }
}

static void on_upstream_asked(struct flow *up)
{
    struct connection *connection = up->connection;

    head_reset(&connection->response);
    connection->down.size = 0;
    flow_read_line(&connection->down, on_upstream_line);
}

static void on_dialed(void *data)
{
    struct connection *connection = data;

    connection->host.fd = fd_take(&connection->dial.fd);
    connection_expect(connection, GREET_SECONDS, on_late);
    if (connection->host.fd < 0) {
        give_up(connection);
    } else if (connection->dial.is_to_upstream && connection->purpose != FOR_HTTP) {
        head_write_connect(&connection->dial.target, &connection->server->rules.upstream,
                           connection->up.out);
        connection->up.failed = connection->down.failed = on_upstream_failed;
        flow_copy(&connection->up, 0, on_upstream_asked);
    } else {
        on_connected(connection);
    }
}

void reach_host(struct connection *connection, const struct host *target, enum purpose purpose,
                connection_step *dialed)
{
    event_del(connection->timer); /* a dial has its own time limits */
    connection_hang_up(connection);
    connection->is_dialed = true;
    connection->purpose = purpose;
    connection->dialed = dialed;
    connection->dial = (struct dial){
        .server = connection->server, .done = on_dialed, .data = connection, .fd = -1
    };
    dial_start(&connection->dial, target);
}
