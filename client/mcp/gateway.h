/* `tooljail mcp`: one client, and the jailed copies of one server.
 *
 * The main server gets every message but the tool calls that need another jail: with --per-call a
 * spare that is used once, and otherwise the server that is kept for that tool's rights. Any server
 * but the first is shown the client's handshake again before it gets work.
 *
 *   gateway.c  what the client sends      server.c   a server's start, warm-up and end
 *   replies.c  what the servers send      request.c  the client's unanswered requests */
#pragma once

#include "client/mcp/session.h"
#include "client/mcp/tools.h"
#include "lib/base/strv.h"

#define MCP_MAIN 0                    /* the index of the main server's rights */
#define MCP_OWN_ID "\"tooljail-own\"" /* of requests whose answers are of no interest */

enum mcp_role { MCP_KEPT, MCP_SPARE, MCP_ONE_CALL };
enum mcp_warmth { MCP_GREETING, MCP_SETTLING, MCP_READY };

struct mcp_server {
    struct mcp_gateway *gateway;
    struct mcp_jail *jail;
    int rights;
    enum mcp_role role;
    enum mcp_warmth warmth;
    bool retired;   /* takes no new work */
    bool answered;  /* has sent a response */
    unsigned pings; /* unanswered, while it settles */
    struct mcp_writer *in;
    struct mcp_reader *out, *log;
    struct strv held; /* until it is ready */
    size_t held_bytes;
    struct event *warm_timer, *linger_timer;
    char *tool, *stop_reason, *last_log, *last_stray; /* each may be NULL */
    TAILQ_ENTRY(mcp_server) entry;
};

enum mcp_purpose { MCP_OTHER, MCP_HELLO, MCP_INITIALIZE, MCP_LIST, MCP_CALL, MCP_ENDLESS };

struct mcp_request {
    struct mcp_gateway *gateway;
    struct mcp_server *server; /* NULL while it waits for a jail of its own */
    struct span id, text;      /* copies; `text` only while it waits */
    char *key, *tool;
    enum mcp_purpose purpose;
    int rights;
    bool stateless;
    bool overtaken; /* the server has answered something else since */
    struct event *timer;
    TAILQ_ENTRY(mcp_request) entry;
};

/* A server's request to the client. */
struct mcp_ask {
    struct mcp_server *server;
    struct span id; /* the server's; a copy */
    char *shown_id; /* the client's */
    char *key, *shown_key;
    bool for_roots;
    TAILQ_ENTRY(mcp_ask) entry;
};

struct mcp_gateway {
    /* Settings. */
    struct mcp_session session;
    struct mcp_tools tools;
    bool per_call;
    size_t spares; /* for each set of rights */
    uint64_t timeout_usec[MCP_RIGHTS_MAX], start_timeout_usec;

    TAILQ_HEAD(, mcp_server) servers;
    TAILQ_HEAD(, mcp_request) requests;
    TAILQ_HEAD(, mcp_ask) asks;
    size_t request_count, ask_count, waiting_bytes;
    uint64_t last_ask;
    struct event *refill_timer;
    int status;

    /* What a new server is told, as copies: initialize or server/discover, the last
     * logging/setLevel, and the result of the last roots/list. */
    struct span greeting, level, roots;
    bool handshake, has_roots;
    bool listed; /* the tools file has been compared with the server's list */
};

/* gateway.c */
int mcp_gateway_run(int control_fd, void *gateway);
/* Whether a check depends on what the messages say. If not, they pass byte for byte. */
bool mcp_gateway_checks(const struct mcp_gateway *gateway);
void mcp_gateway_dispatch(struct mcp_gateway *gateway); /* gives waiting calls their jails */
void mcp_gateway_refill(struct mcp_gateway *gateway, uint64_t delay_usec);

/* request.c */
struct mcp_request *mcp_request_new(struct mcp_gateway *gateway, const struct mcp_message *message);
struct mcp_request *mcp_request_find(struct mcp_gateway *gateway, struct span id);
struct mcp_request *mcp_request_of(const struct mcp_server *server); /* its oldest */
void mcp_request_start_clock(
    struct mcp_request *request); /* does nothing until the server is ready */
void mcp_request_fail(struct mcp_request *request, const char *text); /* answers and frees it */
void mcp_request_free(struct mcp_request *request);

/* server.c. A server is freed only from the event loop, when its jail has ended. */
struct mcp_server *mcp_server_start(struct mcp_gateway *gateway, int rights, enum mcp_role role,
                                    bool greet, struct error *err);
void mcp_server_send(struct mcp_server *server, struct span text);     /* once it is ready */
void mcp_server_send_now(struct mcp_server *server, struct span text); /* even while it warms up */
void mcp_server_settle(struct mcp_server *server); /* it has just been given its roots */
void mcp_server_finish(struct mcp_server *server); /* closes its input, and stops it soon after */
void mcp_server_stop(struct mcp_server *server, const char *format, ...) PRINTF(2);

/* replies.c */
void mcp_replies_handle(struct mcp_server *server, const struct mcp_message *message);
/* Takes the client's response. Returns whether it is still to be sent, as it is. */
bool mcp_ask_answer(struct mcp_gateway *gateway, const struct mcp_message *message);
bool mcp_ask_open_for_roots(const struct mcp_server *server);
void mcp_ask_withdraw_all(struct mcp_server *server);
