/* `tooljail mcp`: one client, and the jailed copies of one server.
 *
 * The main server gets every message but the tool calls that need another jail: with --per-call a
 * spare that is used once, and otherwise the server that is kept for that tool's rights. Any server
 * but the first is shown the client's handshake again before it gets work.
 *
 *   gateway.c  what the client sends      server.c   a server's start, warm-up and end
 *   replies.c  what the servers send      request.c  the client's unanswered requests
 *   asks.c     the servers' requests      tasks.c    calls that go on after their answer
 *   room.c     jails that wait for a slot ending.c   what is said of a server that has gone */
#pragma once

#include "client/mcp/advice.h"
#include "client/mcp/session.h"
#include "client/mcp/tools.h"
#include "lib/base/strv.h"

#define MCP_MAIN 0                    /* the index of the main server's rights */
#define MCP_OWN_ID "\"tooljail-own\"" /* of requests whose answers are of no interest */
#define MCP_TASK_LOOK_ID "\"tooljail-task\""
#define MCP_QUOTE_MAX 300 /* bytes of a server's line */
#define MCP_SHORTAGE_FORMAT "the %s's budget \"running\" of %lld is used up"

enum mcp_warmth { MCP_GREETING, MCP_SETTLING, MCP_READY };

struct mcp_server {
    struct mcp_gateway *gateway;
    struct mcp_jail *jail;
    int rights;
    enum mcp_role role;
    enum mcp_warmth warmth;
    bool retired;         /* takes no new work */
    bool answered;        /* has sent a response */
    bool has_older_tasks; /* of 2025-11-25, whose ends the gateway does not follow */
    bool may_be_queued;   /* the supervisor has not been asked yet */
    struct mcp_shortage shortage;
    uint64_t made_usec, used_usec;
    unsigned pings; /* unanswered, while it settles */
    struct mcp_writer *in;
    struct mcp_reader *out, *log;
    struct strv held; /* until it is ready */
    size_t held_bytes;
    struct event *warm_timer, *linger_timer, *queue_timer;
    struct excerpt excerpt;                /* of its stderr, since it was last idle */
    char *tool, *stop_reason, *last_stray; /* each may be NULL */
    TAILQ_ENTRY(mcp_server) entry;
};

enum mcp_purpose {
    MCP_OTHER,
    MCP_HELLO,
    MCP_INITIALIZE,
    MCP_LIST,
    MCP_CALL,
    MCP_LISTEN,
    MCP_TASK_RESULT,
    MCP_TASK_GET,
    MCP_TASK_UPDATE,
    MCP_TASK_CANCEL,
};

struct mcp_request {
    struct mcp_gateway *gateway;
    struct mcp_server *server; /* NULL while it waits for a jail of its own */
    struct span id, text;      /* copies; `text` only while it waits */
    struct span version;       /* a copy; absent in the revisions with a handshake */
    char *key, *tool, *task_key;
    enum mcp_purpose purpose;
    int rights;
    bool overtaken; /* the server has answered something else since */
    struct event *timer;
    TAILQ_ENTRY(mcp_request) entry;
};

/* A server's request to the client. */
struct mcp_ask {
    struct mcp_server *server;
    struct span id, token; /* the server's; copies. The token is for progress, and may be absent */
    char *shown_id;        /* the client's, for both */
    char *key, *shown_key;
    char *task_key; /* once the client has answered with a task of its own */
    bool for_roots;
    TAILQ_ENTRY(mcp_ask) entry;
};

struct mcp_gateway {
    /* Settings. */
    struct mcp_session session;
    struct mcp_tools tools;
    struct mcp_advice advice;
    bool per_call;
    size_t spares; /* for each set of rights */
    uint64_t timeout_usec[MCP_RIGHTS_MAX], start_timeout_usec;

    TAILQ_HEAD(, mcp_server) servers;
    TAILQ_HEAD(, mcp_request) requests;
    TAILQ_HEAD(, mcp_ask) asks;
    TAILQ_HEAD(, mcp_task) tasks;
    size_t request_count, ask_count, task_count, waiting_bytes, task_bytes;
    uint64_t last_ask, last_task;
    struct event *refill_timer;
    bool lacks_spares; /* the supervisor has refused or ended one */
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
void mcp_request_assign(struct mcp_request *request, struct mcp_server *server);
void mcp_request_start_clock(
    struct mcp_request *request); /* does nothing until the server is ready */
void mcp_request_fail(struct mcp_request *request, const char *text); /* answers and frees it */
void mcp_request_free(struct mcp_request *request);

/* server.c. A server is freed only from the event loop, when its jail has ended. */
struct mcp_server *mcp_server_start(struct mcp_gateway *gateway, int rights, enum mcp_role role,
                                    const char *tool, bool greet, struct error *err);
bool mcp_server_claim(struct mcp_server *spare, const char *tool); /* or else it is stopped */
bool mcp_server_is_main(const struct mcp_server *server);
void mcp_server_start_clocks(struct mcp_server *server); /* of its start and its requests, anew */
void mcp_server_send(struct mcp_server *server, struct span text);     /* once it is ready */
void mcp_server_send_now(struct mcp_server *server, struct span text); /* even while it warms up */
void mcp_server_settle(struct mcp_server *server); /* it has just been given its roots */
void mcp_server_finish(struct mcp_server *server); /* closes its input, and stops it soon after */
void mcp_server_stop(struct mcp_server *server, enum mcp_stop stop, const char *format, ...)
    PRINTF(3);
/* Stops it for a missed deadline, which `text` describes, unless it has not had a slot. */
void mcp_server_time_out(struct mcp_server *server, const char *text, uint64_t usec);

/* ending.c. The receipt may be NULL. */
void mcp_ending_advise(struct mcp_server *server, json_t *receipt); /* adds hints, and logs them */
char *mcp_ending_explain(const struct mcp_server *server, const json_t *receipt,
                         const struct error *err); /* for a model to read; the caller frees it */
void mcp_ending_note(const struct mcp_server *server, json_t *receipt); /* adds the member "mcp" */

/* room.c */
void mcp_room_watch(struct mcp_server *server);
bool mcp_room_lacking(const struct mcp_server *server);

/* replies.c */
void mcp_replies_handle(struct mcp_server *server, const struct mcp_message *message);

/* asks.c. These take a server's request and the client's response, and return whether it is still
 * to be sent, as it is. */
bool mcp_ask_take(struct mcp_server *server, const struct mcp_message *message);
bool mcp_ask_answer(struct mcp_gateway *gateway, const struct mcp_message *message);
/* These return whether they have taken the client's notification, and a server's cancellation. */
bool mcp_ask_notify(struct mcp_gateway *gateway, const struct mcp_message *message);
bool mcp_ask_withdraw(struct mcp_server *server, const struct mcp_message *message);
bool mcp_ask_open_for_roots(const struct mcp_server *server);
void mcp_ask_withdraw_all(struct mcp_server *server);

/* tasks.c. Those that give a string give the message to send in place of the given one, or NULL. */
char *mcp_task_take_answer(const struct mcp_request *request, const struct mcp_message *answer);
char *mcp_task_narrow_listen(struct mcp_gateway *gateway, const struct mcp_message *message);
void mcp_task_take_news(struct mcp_server *server, const struct mcp_message *notification);
void mcp_task_take_look(struct mcp_server *server, const struct mcp_message *answer);
/* Both return whether they have taken the request. The second does if its task has ended. */
bool mcp_task_route(struct mcp_request *request, const struct mcp_message *message);
bool mcp_task_answer_for(struct mcp_request *request);
struct mcp_task *mcp_task_of(const struct mcp_server *server); /* one that the client awaits */
/* Whether the id is that of a task which the main server does not know by it. */
bool mcp_task_is_elsewhere(struct mcp_gateway *gateway, struct span shown_id);
void mcp_task_lose_all(struct mcp_server *server, const char *cause);
void mcp_task_forget_all(struct mcp_gateway *gateway);
