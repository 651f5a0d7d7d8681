#include "client/mcp/gateway.h"

#include "client/base/complain.h"
#include "client/base/report.h"
#include "lib/text/units.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define LOG_LINE_MAX (16 * KIB)
#define QUOTE_MAX 300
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
    mcp_server_stop(server, "The server does not read its input, so it was stopped.");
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

void mcp_server_stop(struct mcp_server *server, const char *format, ...)
{
    va_list list;

    va_start(list, format);
    if (!server->stop_reason && vasprintf(&server->stop_reason, format, list) < 0)
        abort();
    va_end(list);
    server->retired = true;
    mcp_jail_cancel(server->jail);
}

static void on_linger_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    mcp_server_stop(data, "The server's input or output was closed, so it was stopped.");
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
    struct mcp_request *request;

    evtimer_del(server->warm_timer);
    server->warmth = MCP_READY;
    STRV_FOREACH (line, &server->held)
        mcp_writer_line(server->in, span_of(*line));
    strv_done(&server->held);
    server->held_bytes = 0;
    TAILQ_FOREACH (request, &server->gateway->requests, entry)
        if (request->server == server)
            mcp_request_start_clock(request);
    if (server->retired)
        mcp_server_finish(server);
}

static void on_warm_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct mcp_server *server = data;

    if (server->warmth == MCP_SETTLING)
        become_ready(server);
    else
        mcp_server_stop(server,
                        "The server did not start within the timeout of %s (--start-timeout).",
                        unit_format(UNIT_USEC, (int64_t)server->gateway->start_timeout_usec).text);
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
        mcp_server_stop(server, "A new server refused the client's handshake: %.*s",
                        (int)MIN(answer->value.size, QUOTE_MAX), answer->value.data);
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
    else if (!has_id(answer, PING_ID))
        return has_id(answer, MCP_OWN_ID);
    else if (server->warmth == MCP_SETTLING && server->pings > 0 && --server->pings == 0 &&
             !mcp_ask_open_for_roots(server))
        mcp_timer_set(server->warm_timer, ROOTS_WAIT_USEC);
    return true;
}

static void keep_quote(char **quote, struct span text)
{
    free(*quote);
    *quote = must(strndup(text.data, MIN(text.size, QUOTE_MAX)));
}

/* Many servers print a banner or a log on stdout, and work all the same. A broken message is
 * another matter: some request will never be answered. */
static void take_stray_line(struct mcp_server *server, struct span text)
{
    keep_quote(&server->last_stray, text);
    mcp_session_log(&server->gateway->session,
                    "tooljail: dropped a line from the server that is not JSON-RPC: %s",
                    server->last_stray);
    if (span_starts(text, '{') && memmem(text.data, text.size, "\"jsonrpc\"", 9))
        mcp_server_stop(server, "The server sent a broken message, so it was stopped.");
}

static void on_output(void *data, enum mcp_input input, struct span text)
{
    struct mcp_server *server = data;

    if (input == MCP_LONG_HEAD)
        mcp_server_stop(server, "The server sent a message that is too large, so it was stopped. "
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
    keep_quote(&server->last_log, text);
    mcp_session_log(&server->gateway->session, "%.*s%s", (int)text.size, text.data,
                    input == MCP_LINE ? "" : " [cut]");
}

/* Why the server is gone, for a model to read. */
static char *explain_end(const struct mcp_server *server, const json_t *receipt,
                         const struct error *err)
{
    char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));
    const char *outcome = mcp_receipt_text(receipt, "outcome");
    const char *stage =
        mcp_receipt_text(json_array_get(server->gateway->tools.requests, server->rights), "stage");

    if (server->stop_reason)
        fputs(server->stop_reason, stream);
    else
        fputs(receipt ? "The jailed server has ended." : "The server could not be run.", stream);
    if (!receipt)
        fprintf(stream, "\nCause: %s", err->message);
    else if (!server->stop_reason || !str_equal(outcome, "canceled"))
        fprintf(stream, "\nCause (%s): %s", outcome, mcp_receipt_text(receipt, "message"));
    mcp_receipt_print_notes(receipt, stream);
    if (*stage && server->stop_reason && !server->answered)
        fprintf(stream, "\nIt may have waited for the stage %s, which serves one jail at a time.",
                stage);
    if (server->last_stray)
        fprintf(stream, "\nIts last output that was not JSON-RPC: %s", server->last_stray);
    if (server->last_log)
        fprintf(stream, "\nIts last line on stderr: %s", server->last_log);
    fputs("\nThe next call gets a new server, which remembers nothing but its files.", stream);
    fclose(stream);
    return must(text);
}

/* That of `tooljail run` for a server that ended by itself and never answered; otherwise 0. */
static int failure_status(const struct mcp_server *server, const json_t *receipt)
{
    if (server->answered || server->stop_reason ||
        str_equal(mcp_receipt_text(receipt, "outcome"), "canceled"))
        return 0;
    return receipt ? report_exit_status(receipt) : EXIT_REFUSED;
}

static void note_in_receipt(const struct mcp_server *server, json_t *receipt)
{
    static const char *const roles[] = {
        [MCP_KEPT] = "server",
        [MCP_SPARE] = "spare",
        [MCP_ONE_CALL] = "call",
    };
    const char *reason = server->stop_reason;
    AUTO_FREE char *valid = reason ? mcp_valid_text(reason, strlen(reason)) : NULL;

    json_object_set_new(receipt, "mcp",
                        json_pack("{ss ss* ss*}", "role", roles[server->role], "tool", server->tool,
                                  "stopped", valid));
}

static void server_free(struct mcp_server *server)
{
    TAILQ_REMOVE(&server->gateway->servers, server, entry);
    mcp_reader_free(server->out);
    mcp_reader_free(server->log);
    mcp_writer_free(server->in);
    event_free(server->warm_timer);
    event_free(server->linger_timer);
    strv_done(&server->held);
    free(server->tool);
    free(server->stop_reason);
    free(server->last_log);
    free(server->last_stray);
    free(server);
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

    AUTO_FREE char *text = explain_end(server, receipt, err);
    if (!expected || mcp_request_of(server) || failure_status(server, receipt))
        mcp_session_log(&gateway->session, "tooljail: a server has ended: %s",
                        server->stop_reason ? server->stop_reason
                        : receipt           ? mcp_receipt_text(receipt, "message")
                                            : err->message);
    while ((request = mcp_request_of(server)))
        mcp_request_fail(request, text);
    mcp_ask_withdraw_all(server);
    if (server->role == MCP_KEPT && server->rights == MCP_MAIN)
        gateway->status = failure_status(server, receipt);
    note_in_receipt(server, receipt);
    server_free(server);
    mcp_gateway_dispatch(gateway);
}

struct mcp_server *mcp_server_start(struct mcp_gateway *gateway, int rights, enum mcp_role role,
                                    bool greet, struct error *err)
{
    struct mcp_session *session = &gateway->session;
    struct mcp_server *server = must_calloc(1, sizeof(*server));
    int fds[MCP_FD_COUNT];

    *server = (struct mcp_server){
        .gateway = gateway,
        .rights = rights,
        .role = role,
        .warmth = MCP_READY,
    };
    server->jail = mcp_jail_start(session, rights, span_of(""), fds, on_jail_end, server, err);
    if (!server->jail) {
        free(server);
        return NULL;
    }
    server->in = mcp_writer_new(session->base, fds[MCP_FD_STDIN], NULL, NULL);
    server->out =
        mcp_reader_new(session->base, fds[MCP_FD_STDOUT], MCP_MESSAGE_MAX, on_output, server);
    server->log = mcp_reader_new(session->base, fds[MCP_FD_STDERR], LOG_LINE_MAX, on_log, server);
    mcp_reader_follow(server->out, session->out, MIB);
    server->warm_timer = must(evtimer_new(session->base, on_warm_timer, server));
    server->linger_timer = must(evtimer_new(session->base, on_linger_timer, server));
    TAILQ_INSERT_TAIL(&gateway->servers, server, entry);
    if (greet && gateway->greeting.data) {
        server->warmth = MCP_GREETING;
        mcp_writer_line(server->in, gateway->greeting);
        mcp_timer_set(server->warm_timer, gateway->start_timeout_usec);
    }
    return server;
}
