/* One connection from the tool, and the one to a host that serves it at the moment. */
#pragma once

#include "egress/dial.h"
#include "egress/flow.h"
#include "egress/head.h"

#define ASK_SECONDS 10   /* to say where to, in all: a request's head, or the SOCKS handshake */
#define IDLE_SECONDS 900 /* without a byte either way */
#define LINGER_SECONDS 2 /* to stop sending, once our last byte is out */

typedef void connection_step(struct connection *connection);

struct connection {
    struct server *server;
    int tool_fd, host_fd;
    struct event *timer;
    connection_step *expired, *dialed;
    struct dial dial;

    struct head request, response;
    bool keep_alive;
    bool up_ended, down_begun, down_ended;
    struct flow up, down; /* from the tool, to the tool */
};

/* Takes `fd`. The connection ends itself after ASK_SECONDS, unless it has dialled by then. */
struct connection *connection_new(struct server *server, int fd);
void connection_free(struct connection *connection);

/* Replaces the time limit. */
void connection_expect(struct connection *connection, int seconds, connection_step *expired);

/* In `dialed`, either host_fd is joined to both flows or it is -1 and dial.error says why. */
void connection_dial(struct connection *connection, const struct host *target,
                     connection_step *dialed);
/* Stops both flows and closes the connection to the host, if there is one. */
void connection_hang_up(struct connection *connection);

/* Both send down.out first, and free the connection in the end. */
void connection_tunnel(struct connection *connection);
void connection_finish(struct connection *connection);

/* As a flow's `failed`: frees the connection. */
void connection_abort(struct flow *flow, int code);
