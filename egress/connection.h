/* One connection from the tool, and the one to a host that serves it at the moment. */
#pragma once

#include "egress/dial.h"
#include "egress/flow.h"
#include "egress/head.h"

#define ASK_SECONDS 10   /* to say where to, in all: a request's head, or the SOCKS handshake */
#define IDLE_SECONDS 900 /* without a byte either way */
#define LINGER_SECONDS 2 /* to stop sending, once our last byte is out */

typedef void connection_step(struct connection *connection);

enum purpose { FOR_TUNNEL, FOR_HTTP, FOR_HTTPS };

struct connection {
    struct server *server;
    LIST_ENTRY(connection) link;
    struct leg tool, host;
    struct event *timer;
    connection_step *expired, *dialed;
    struct dial dial;
    enum purpose purpose;
    bool is_dialed; /* from the start of the dial until it hangs up */

    /* The tool asked for a tunnel to this host, and its requests are read all the same. */
    bool is_opened;
    struct host opened;

    struct head request, response;
    struct scrub scrub;
    enum head_end host_then; /* what the request has asked of the host's connection */
    bool is_in_request, keep_alive, is_host_reused, has_secret;
    bool up_ended, down_begun, down_ended;
    struct flow up, down; /* from the tool, to the tool */
};

/* Takes `fd`. The connection ends itself after ASK_SECONDS, unless it has dialled by then. */
struct connection *connection_new(struct server *server, int fd);
void connection_free(struct connection *connection);

/* Replaces the time limit. */
void connection_expect(struct connection *connection, int seconds, connection_step *expired);

/* From now on it lasts for as long as bytes move. */
void connection_watch_idle(struct connection *connection);

/* Stops both flows and closes the connection to the host, if there is one. */
void connection_hang_up(struct connection *connection);

/* Whether the tool will send no more. It may be gone, or may be waiting for an answer. */
bool connection_tool_has_ended(const struct connection *connection);

/* Both send down.out first, and free the connection in the end. */
void connection_tunnel(struct connection *connection);
void connection_finish(struct connection *connection);

/* For a tunnel whose flows were started otherwise: one of them has ended. */
void connection_end_flow(struct flow *flow);
void connection_begin_tunnel(struct connection *connection);

/* As a flow's `failed`: frees the connection. */
void connection_abort(struct flow *flow, int code);
