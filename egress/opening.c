#include "egress/opening.h"

#include "egress/control.h"
#include "egress/http.h"
#include "egress/judge.h"

#define TLS_HANDSHAKE_RECORD 0x16

static void read_requests(struct flow *up)
{
    up->size = 0;
    http_start(up->connection);
}

static void on_first_byte(struct flow *up)
{
    struct connection *connection = up->connection;

    if (up->in[0] != TLS_HANDSHAKE_RECORD) {
        read_requests(up);
        return;
    }
    leg_start_tls(&connection->tool,
                  authority_pose_as(&connection->server->authority, &connection->opened));
    flow_shake_hands(up, read_requests);
}

static void on_agreed(struct flow *down)
{
    flow_peek(&down->connection->up, on_first_byte);
}

bool opening_start(struct connection *connection, const struct host *target)
{
    control_catch_up(connection->server);
    if (!judge_must_open(connection->server, target))
        return false;
    connection->is_opened = true;
    connection->opened = *target;
    connection->up.failed = connection->down.failed = connection_abort;
    connection_expect(connection, ASK_SECONDS, connection_free);
    flow_copy(&connection->down, 0, on_agreed);
    return true;
}
