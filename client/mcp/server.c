#include "client/mcp/gateway.h"

#include "client/base/complain.h"
#include "client/base/report.h"
#include "lib/text/units.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define LOG_LINE_MAX (16 * KIB)
#define PING_WAIT_USEC (2 * USEC_PER_SEC)
#define ROOTS_WAIT_USEC (100 * USEC_PER_MSEC)
#define LINGER_USEC (500 * USEC_PER_MSEC)
#define LINGER_KEPT_USEC (1500 * USEC_PER_MSEC) /* the SDK sends SIGTERM after two seconds */
#define LINGER_BUSY_USEC (3 * USEC_PER_SEC)
#define PING_ID "\"tooljail-ping\""

static bool has_room(struct mcp_server *server)
{
    if (mcp_writer_backlog(server->in) + server->held_bytes <= MCP_BACKLOG_MAX)
        return true;
    mcp_server_stop(server, MCP_STOP_FAULT,
                    "The server does not read its input, so it was stopped.");
    return false;
}

void mcp_server_send(struct mcp_server *server, struct span text)
{
    if (!has_room(server))
        return;
    if (server->warmth == MCP_READY) {
        mcp_writer_line(server->in, text);
    } else {
        strv_take(&server->held, must(strndup(text.data, text.size)));
        server->held_bytes += text.size;
    }
}

void mcp_server_send_now(struct mcp_server *server, struct span text)
{
    if (has_room(server))
        mcp_writer_line(server->in, text);
}

void mcp_server_stop(struct mcp_server *server, enum mcp_stop stop, const char *format, ...)
{
    va_list list;

    va_start(list, format);
    if (!server->stop_reason && vasprintf(&server->stop_reason, format, list) < 0)
        abort();
    va_end(list);
    server->retired = true;
    mcp_jail_stop(server->jail, stop);
}

void mcp_server_time_out(struct mcp_server *server, const char *text, uint64_t usec)
{
    if (mcp_room_lacking(server))
        mcp_server_stop(server, MCP_STOP_BUDGET,
                        "No slot for the server came free within %s: " MCP_SHORTAGE_FORMAT ".",
                        unit_format(UNIT_USEC, (int64_t)usec).text, server->shortage.budget,
                        (long long)server->shortage.running);
    else
        mcp_server_stop(server, MCP_STOP_DEADLINE, "%s, so it was stopped.", text);
}

bool mcp_server_is_main(const struct mcp_server *server)
{
    return server->role == MCP_KEPT && server->rights == MCP_MAIN;
}

bool mcp_server_claim(struct mcp_server *spare, const char *tool)
{
    if (mcp_jail_claim(spare->jail, mcp_tag_make(MCP_ONE_CALL, tool)) < 0) {
        mcp_server_stop(spare, MCP_STOP_UNNEEDED, "The spare had ended when it was needed.");
        return false;
    }
    spare->role = MCP_ONE_CALL;
    spare->tool = must_strdup(tool);
    return true;
}

void mcp_server_start_clocks(struct mcp_server *server)
{
    struct mcp_request *request;

    if (server->warmth == MCP_GREETING)
        mcp_timer_set(server->warm_timer, server->gateway->start_timeout_usec);
    TAILQ_FOREACH (request, &server->gateway->requests, entry)
        if (request->server == server)
            mcp_request_start_clock(request);
}

static void on_linger_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    mcp_server_stop(data, MCP_STOP_UNNEEDED,
                    "The server's input or output was closed, so it was stopped.");
}

void mcp_server_finish(struct mcp_server *server)
{
    bool busy = mcp_request_of(server);

    server->retired = true;
    if (busy && server->warmth != MCP_READY)
        return;
    mcp_writer_end(server->in);

    uint64_t usec = server->role == MCP_KEPT ? LINGER_KEPT_USEC : LINGER_USEC;
    if (busy)
        usec = server->answered ? LINGER_BUSY_USEC : 2 * LINGER_BUSY_USEC;
    if (!evtimer_pending(server->linger_timer, NULL))
        mcp_timer_set(server->linger_timer, usec);
}

static void become_ready(struct mcp_server *server)
{
    evtimer_del(server->warm_timer);
    server->warmth = MCP_READY;
    STRV_FOREACH (line, &server->held)
        mcp_writer_line(server->in, span_of(*line));
    strv_done(&server->held);
    server->held_bytes = 0;
    mcp_server_start_clocks(server);
    if (server->retired)
        mcp_server_finish(server);
}

static void on_warm_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct mcp_server *server = data;
    uint64_t usec = server->gateway->start_timeout_usec;
    AUTO_FREE char *text =
        must_printf("The server did not start within the timeout of %s (--start-timeout)",
                    unit_format(UNIT_USEC, (int64_t)usec).text);

    if (server->warmth == MCP_SETTLING)
        become_ready(server);
    else
        mcp_server_time_out(server, text, usec);
}

/* A server asks for roots after the handshake, and nothing tells when it has applied them. A call
 * that came sooner would see other folders. So wait for a ping, and then a moment more. */
void mcp_server_settle(struct mcp_server *server)
{
    if (server->warmth != MCP_SETTLING)
        return;
    server->pings++;
    mcp_server_send_now(server,
                        span_of("{\"jsonrpc\":\"2.0\",\"id\":" PING_ID ",\"method\":\"ping\"}"));
    mcp_timer_set(server->warm_timer, PING_WAIT_USEC);
}

static void take_greeting_answer(struct mcp_server *server, const struct mcp_message *answer)
{
    struct mcp_gateway *gateway = server->gateway;

    if (gateway->handshake && !answer->result.data) {
        mcp_server_stop(server, MCP_STOP_FAULT, "A new server refused the client's handshake: %.*s",
                        (int)MIN(answer->value.size, MCP_QUOTE_MAX), answer->value.data);
        return;
    }
    server->warmth = MCP_SETTLING;
    if (gateway->handshake)
        mcp_server_send_now(
            server, span_of("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}"));
    if (gateway->level.data)
        mcp_server_send_now(server, gateway->level);
    if (gateway->has_roots)
        mcp_server_settle(server);
    else
        become_ready(server);
}

static bool has_id(const struct mcp_message *message, const char *id)
{
    return message->id.size == strlen(id) && memcmp(message->id.data, id, message->id.size) == 0;
}

/* Returns whether the response was to a request of the gateway's own. */
static bool take_own_answer(struct mcp_server *server, const struct mcp_message *answer)
{
    server->answered = true;
    if (server->warmth == MCP_GREETING)
        take_greeting_answer(server, answer);
    else if (server->role == MCP_ONE_CALL && has_id(answer, MCP_TASK_LOOK_ID))
        mcp_task_take_look(server, answer);
    else if (!has_id(answer, PING_ID))
        return has_id(answer, MCP_OWN_ID);
    else if (server->warmth == MCP_SETTLING && server->pings > 0 && --server->pings == 0 &&
             !mcp_ask_open_for_roots(server))
        mcp_timer_set(server->warm_timer, ROOTS_WAIT_USEC);
    return true;
}

/* Many servers print a banner or a log on stdout, and work all the same. A broken message is
 * another matter: some request will never be answered. */
static void take_stray_line(struct mcp_server *server, struct span text)
{
    free(server->last_stray);
    server->last_stray = must(strndup(text.data, MIN(text.size, MCP_QUOTE_MAX)));
    mcp_session_log(&server->gateway->session,
                    "tooljail: dropped a line from the server that is not JSON-RPC: %s",
                    server->last_stray);
    if (span_starts(text, '{') && memmem(text.data, text.size, "\"jsonrpc\"", 9))
        mcp_server_stop(server, MCP_STOP_FAULT,
                        "The server sent a broken message, so it was stopped.");
}

static void on_output(void *data, enum mcp_input input, struct span text)
{
    struct mcp_server *server = data;

    if (input == MCP_LONG_HEAD)
        mcp_server_stop(server, MCP_STOP_FAULT,
                        "The server sent a message that is too large, so it was stopped. "
                        "The limit is 64 MiB: ask for less at a time.");
    if (input == MCP_END) {
        server->retired = true;
        mcp_timer_set(server->linger_timer, LINGER_USEC);
    }
    if (input != MCP_LINE)
        return;

    struct mcp_message message = mcp_message_parse(text);
    struct span first = { 0 };
    if (message.kind == MCP_BATCH)
        mcp_json_next(message.value, &(size_t){ 0 }, NULL, &first);
    if (message.kind == MCP_NOT_JSON || message.kind == MCP_INVALID ||
        (message.kind == MCP_BATCH && !span_starts(first, '{')))
        take_stray_line(server, text);
    else if (message.kind != MCP_RESPONSE || !take_own_answer(server, &message))
        mcp_replies_handle(server, &message);
}

static void on_log(void *data, enum mcp_input input, struct span text)
{
    struct mcp_server *server = data;

    if (input != MCP_LINE && input != MCP_LONG_HEAD)
        return;
    excerpt_add(&server->excerpt, text.data, MIN(text.size, KIB));
    excerpt_add(&server->excerpt, "\n", 1);
    mcp_session_log(&server->gateway->session, "%.*s%s", (int)text.size, text.data,
                    input == MCP_LINE ? "" : " [cut]");
}

/* That of `tooljail run` for a server that ended by itself and never answered; otherwise 0. */
static int failure_status(const struct mcp_server *server, const json_t *receipt)
{
    if (server->answered || server->stop_reason ||
        str_equal(mcp_receipt_text(receipt, "outcome"), "canceled"))
        return 0;
    return receipt ? report_exit_status(receipt) : EXIT_REFUSED;
}

static void server_free(struct mcp_server *server)
{
    TAILQ_REMOVE(&server->gateway->servers, server, entry);
    mcp_reader_free(server->out);
    mcp_reader_free(server->log);
    mcp_writer_free(server->in);
    event_free(server->warm_timer);
    event_free(server->linger_timer);
    event_free(server->queue_timer);
    strv_done(&server->held);
    free(server->tool);
    free(server->stop_reason);
    excerpt_done(&server->excerpt);
    free(server->last_stray);
    free(server);
}

static bool lost_its_slot(const struct mcp_server *server, const json_t *receipt,
                          const struct error *err)
{
    return server->role == MCP_SPARE &&
           (receipt ? str_equal(mcp_receipt_text(receipt, "outcome"), "canceled")
                    : err->kind == ERROR_BUSY);
}

static void on_jail_end(void *data, json_t *receipt, const struct error *err)
{
    struct mcp_server *server = data;
    struct mcp_gateway *gateway = server->gateway;
    struct mcp_request *request;
    bool expected = server->role == MCP_ONE_CALL || server->stop_reason ||
                    gateway->session.closing || mcp_writer_closed(server->in);

    /* The receipt may have overtaken the server's last words. */
    mcp_reader_drain(server->log);
    mcp_reader_drain(server->out);

    bool displaced = lost_its_slot(server, receipt, err);
    if (!displaced && (!expected || mcp_request_of(server) || mcp_task_of(server) ||
                       failure_status(server, receipt))) {
        mcp_session_log(&gateway->session, "tooljail: a server has ended: %s",
                        server->stop_reason ? server->stop_reason
                        : receipt           ? mcp_receipt_text(receipt, "message")
                                            : err->message);
        mcp_ending_advise(server, receipt);
    }

    AUTO_FREE char *text = mcp_ending_explain(server, receipt, err);
    mcp_task_lose_all(server, text);
    while ((request = mcp_request_of(server)))
        mcp_request_fail(request, text);
    mcp_ask_withdraw_all(server);
    if (mcp_server_is_main(server))
        gateway->status = failure_status(server, receipt);
    mcp_ending_note(server, receipt);
    gateway->lacks_spares |= displaced;
    if (server->role == MCP_ONE_CALL && gateway->lacks_spares)
        mcp_gateway_refill(gateway, 0);
    server_free(server);
    mcp_gateway_dispatch(gateway);
}

struct mcp_server *mcp_server_start(struct mcp_gateway *gateway, int rights, enum mcp_role role,
                                    const char *tool, bool greet, struct error *err)
{
    struct mcp_session *session = &gateway->session;
    struct mcp_server *server = must_calloc(1, sizeof(*server));
    int fds[MCP_FD_COUNT];

    *server = (struct mcp_server){
        .gateway = gateway,
        .rights = rights,
        .role = role,
        .warmth = MCP_READY,
        .made_usec = now_usec(),
    };
    server->jail =
        mcp_jail_start_as(session, rights, mcp_tag_make(role, tool), fds, on_jail_end, server, err);
    if (!server->jail) {
        free(server);
        return NULL;
    }
    server->tool = tool ? must_strdup(tool) : NULL;
    server->in = mcp_writer_new(session->base, fds[MCP_FD_STDIN], NULL, NULL);
    server->out =
        mcp_reader_new(session->base, fds[MCP_FD_STDOUT], MCP_MESSAGE_MAX, on_output, server);
    server->log = mcp_reader_new(session->base, fds[MCP_FD_STDERR], LOG_LINE_MAX, on_log, server);
    mcp_reader_follow(server->out, session->out, MIB);
    server->warm_timer = must(evtimer_new(session->base, on_warm_timer, server));
    server->linger_timer = must(evtimer_new(session->base, on_linger_timer, server));
    TAILQ_INSERT_TAIL(&gateway->servers, server, entry);
    mcp_room_watch(server);
    if (greet && gateway->greeting.data) {
        server->warmth = MCP_GREETING;
        mcp_writer_line(server->in, gateway->greeting);
        mcp_server_start_clocks(server);
    }
    return server;
}
