#include "client/mcp/gateway.h"

#include "client/base/complain.h"

#include <stdlib.h>
#include <string.h>

/* Starting a server takes CPU time from the call that has just used its spare. */
#define REFILL_DELAY_USEC (50 * USEC_PER_MSEC)

bool mcp_gateway_checks(const struct mcp_gateway *gateway)
{
    return gateway->per_call || gateway->tools.named;
}

/* Counts the servers that take work, and gives the best of them: the oldest that is ready. */
static size_t find_servers(struct mcp_gateway *gateway, int rights, enum mcp_role role,
                           struct mcp_server **ret_best)
{
    struct mcp_server *server, *best = NULL;
    size_t count = 0;

    TAILQ_FOREACH (server, &gateway->servers, entry) {
        if (server->rights != rights || server->role != role || server->retired)
            continue;
        count++;
        if (!best || server->warmth > best->warmth)
            best = server;
    }
    *ret_best = best;
    return count;
}

static struct mcp_server *main_server(struct mcp_gateway *gateway)
{
    struct mcp_server *server;

    find_servers(gateway, MCP_MAIN, MCP_KEPT, &server);
    return server;
}

/* Runs only after a client's request, so a server that cannot start is not started in a loop. */
static void on_refill_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct mcp_gateway *gateway = data;
    struct mcp_server *best;
    struct error err;

    gateway->lacks_spares = false;
    for (int rights = 0; rights < (int)json_array_size(gateway->tools.requests); rights++) {
        if (gateway->session.closing || !mcp_tools_use(&gateway->tools, rights))
            continue;
        for (size_t n = find_servers(gateway, rights, MCP_SPARE, &best); n < gateway->spares; n++)
            if (!mcp_server_start(gateway, rights, MCP_SPARE, NULL, true, &err))
                return;
    }
}

void mcp_gateway_refill(struct mcp_gateway *gateway, uint64_t delay_usec)
{
    if (gateway->per_call && !evtimer_pending(gateway->refill_timer, NULL))
        mcp_timer_set(gateway->refill_timer, delay_usec);
}

static void drop_spares(struct mcp_gateway *gateway)
{
    struct mcp_server *server;

    TAILQ_FOREACH (server, &gateway->servers, entry)
        if (server->role == MCP_SPARE)
            mcp_server_stop(server, MCP_STOP_UNNEEDED, "The spare was not needed.");
}

static struct mcp_server *claim_spare(const struct mcp_request *request)
{
    struct mcp_server *spare;

    while (find_servers(request->gateway, request->rights, MCP_SPARE, &spare) > 0)
        if (mcp_server_claim(spare, request->tool))
            return spare;
    return NULL;
}

/* Gives the request a server. If there is none to be had, answers and frees it. */
static struct mcp_server *assign(struct mcp_request *request, enum mcp_role role)
{
    struct mcp_gateway *gateway = request->gateway;
    struct mcp_server *server;
    struct error err;

    if (role == MCP_ONE_CALL)
        server = claim_spare(request);
    else
        find_servers(gateway, request->rights, role, &server);
    if (!server)
        server = mcp_server_start(gateway, request->rights, role,
                                  role == MCP_ONE_CALL ? request->tool : NULL,
                                  request->purpose != MCP_INITIALIZE, &err);
    if (!server) {
        mcp_request_fail(request, err.message);
        return NULL;
    }
    mcp_request_assign(request, server);
    return server;
}

static void give_own_jail(struct mcp_request *request)
{
    struct mcp_gateway *gateway = request->gateway;
    struct mcp_server *server = assign(request, MCP_ONE_CALL);

    if (!server)
        return;
    mcp_server_send(server, request->text);
    gateway->waiting_bytes -= request->text.size;
    span_free(&request->text);
    if (gateway->session.closing)
        mcp_server_finish(server);
    mcp_gateway_refill(gateway, REFILL_DELAY_USEC);
}

void mcp_gateway_dispatch(struct mcp_gateway *gateway)
{
    struct mcp_server *server;
    size_t running = 0;

    TAILQ_FOREACH (server, &gateway->servers, entry)
        running += server->role == MCP_ONE_CALL;
    for (struct mcp_request *request = TAILQ_FIRST(&gateway->requests), *next;
         request && running < MCP_CALLS_MAX; request = next) {
        next = TAILQ_NEXT(request, entry);
        if (request->text.data) {
            give_own_jail(request);
            running++;
        }
    }
}

/* Tells the spares, and the kept servers but the main one, of a change. Those that are still in
 * their handshake will get the new state after it. */
static void tell_others(struct mcp_gateway *gateway, struct span text)
{
    struct mcp_server *server, *main = main_server(gateway);

    TAILQ_FOREACH (server, &gateway->servers, entry)
        if (server != main && server->role != MCP_ONE_CALL && !server->retired &&
            server->warmth != MCP_GREETING)
            mcp_server_send(server, text);
}

/* Keeps what a new server has to be told. */
static void remember(struct mcp_gateway *gateway, const struct mcp_message *message)
{
    struct span version =
        gateway->greeting.data ? (struct span){ 0 } : mcp_message_version(message);

    if (mcp_message_is(message, "initialize")) {
        drop_spares(gateway);
        span_free(&gateway->greeting);
        gateway->greeting = span_copy(message->text);
        gateway->handshake = true;
        gateway->has_roots =
            mcp_json_get(mcp_json_get(message->params, "capabilities"), "roots").data;
    } else if (mcp_message_is(message, "logging/setLevel")) {
        span_free(&gateway->level);
        gateway->level = span_of(mcp_replace(message->text, message->id, span_of(MCP_OWN_ID)));
        tell_others(gateway, gateway->level);
    } else if (version.data) {
        gateway->greeting = span_of(must_printf(
            "{\"jsonrpc\":\"2.0\",\"id\":" MCP_OWN_ID ",\"method\":\"server/discover\",\"params\":"
            "{\"_meta\":{\"" MCP_META "protocolVersion\":%.*s,\"" MCP_META
            "clientCapabilities\":{}}}}",
            (int)version.size, version.data));
        gateway->handshake = gateway->has_roots = false;
    }
}

static void refuse(struct mcp_gateway *gateway, const struct mcp_message *message,
                   enum mcp_error code, const char *text)
{
    mcp_session_log(&gateway->session, "tooljail: refused a message from the client: %s", text);
    mcp_session_send(
        &gateway->session,
        mcp_error(message->kind == MCP_REQUEST ? message->id : (struct span){ 0 }, code, text));
}

/* Sets the rights of a tool call. Returns false once it has refused it. */
static bool check_call(struct mcp_request *request, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = request->gateway;

    if (!request->tool) {
        refuse(gateway, message, MCP_INVALID_PARAMS, "the tool's name is missing or ambiguous");
        return false;
    }
    request->rights = mcp_tools_find(&gateway->tools, request->tool);
    if (request->rights == MCP_DENIED) {
        AUTO_FREE char *text =
            must_printf("no such tool: %s (the tools file denies it)", request->tool);
        refuse(gateway, message, MCP_INVALID_PARAMS, text);
        return false;
    }
    if ((gateway->per_call || request->rights != MCP_MAIN) &&
        span_starts(mcp_json_get(message->params, "task"), '{')) {
        refuse(gateway, message, MCP_INVALID_PARAMS,
               "a call cannot run as a task with --per-call or with rights of its own");
        return false;
    }
    return true;
}

/* The route_ functions return the server that is to get the message as it is, if any. */
static struct mcp_server *route_to_kept(struct mcp_request *request,
                                        const struct mcp_message *message)
{
    struct mcp_gateway *gateway = request->gateway;
    enum mcp_purpose purpose = request->purpose;

    if ((purpose == MCP_TASK_GET || purpose == MCP_TASK_UPDATE || purpose == MCP_TASK_CANCEL) &&
        mcp_task_route(request, message))
        return NULL;

    struct mcp_server *server = assign(request, MCP_KEPT);
    if (!server || !mcp_gateway_checks(gateway))
        return server;
    server->has_older_tasks |= span_starts(mcp_json_get(message->params, "task"), '{');

    AUTO_FREE char *narrowed =
        purpose == MCP_LISTEN ? mcp_task_narrow_listen(gateway, message) : NULL;
    if (!narrowed)
        return server;
    mcp_server_send(server, span_of(narrowed));
    return NULL;
}

static struct mcp_server *route_request(struct mcp_gateway *gateway,
                                        const struct mcp_message *message)
{
    if (mcp_gateway_checks(gateway) && mcp_request_find(gateway, message->id)) {
        refuse(gateway, message, MCP_INVALID_REQUEST, "an unanswered request has the same id");
        return NULL;
    }
    if (gateway->request_count >= MCP_REQUESTS_MAX || gateway->waiting_bytes > MCP_BACKLOG_MAX) {
        refuse(gateway, message, MCP_INTERNAL_ERROR,
               "too many unanswered requests; try again later");
        return NULL;
    }

    struct mcp_request *request = mcp_request_new(gateway, message);
    bool is_call = request->purpose == MCP_CALL;
    if (is_call && mcp_gateway_checks(gateway) && !check_call(request, message)) {
        mcp_request_free(request);
        return NULL;
    }
    remember(gateway, message);
    if (!is_call || !gateway->per_call)
        return route_to_kept(request, message);
    request->text = span_copy(message->text);
    gateway->waiting_bytes += request->text.size;
    mcp_gateway_dispatch(gateway);
    return NULL;
}

static struct mcp_server *route_cancel(struct mcp_gateway *gateway,
                                       const struct mcp_message *message)
{
    struct mcp_request *request =
        mcp_request_find(gateway, mcp_json_get(message->params, "requestId"));

    if (!request)
        return main_server(gateway);

    struct mcp_server *server = request->server;
    bool is_call = request->purpose == MCP_CALL;
    mcp_request_free(request);
    if (!server || server->role != MCP_ONE_CALL || !is_call)
        return server;
    mcp_server_stop(server, MCP_STOP_CLIENT, "The client canceled the call.");
    return NULL;
}

static struct mcp_server *route_notification(struct mcp_gateway *gateway,
                                             const struct mcp_message *message)
{
    if (mcp_gateway_checks(gateway) && mcp_ask_notify(gateway, message))
        return NULL;
    if (mcp_message_is(message, "notifications/cancelled"))
        return route_cancel(gateway, message);
    if (mcp_message_is(message, "tools/call") && mcp_gateway_checks(gateway)) {
        refuse(gateway, message, MCP_INVALID_REQUEST, "a tool call needs an id");
        return NULL;
    }
    if (mcp_message_is(message, "notifications/roots/list_changed")) {
        span_free(&gateway->roots);
        drop_spares(gateway);
        tell_others(gateway, message->text);
        mcp_gateway_refill(gateway, REFILL_DELAY_USEC);
    }
    return main_server(gateway);
}

static struct mcp_server *route(struct mcp_gateway *gateway, const struct mcp_message *message)
{
    if (message->kind == MCP_REQUEST)
        return route_request(gateway, message);
    if (message->kind == MCP_NOTIFICATION)
        return route_notification(gateway, message);
    if (message->kind == MCP_RESPONSE && !mcp_ask_answer(gateway, message))
        return NULL;
    return main_server(gateway);
}

static void on_message(void *data, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = data;
    struct mcp_server *server = NULL;
    struct span item;

    if (mcp_gateway_checks(gateway) && message->kind == MCP_BATCH)
        refuse(gateway, message, MCP_INVALID_REQUEST,
               "a batch is not accepted with --per-call or --tools: send one message a line");
    else if (mcp_gateway_checks(gateway) && message->ambiguous)
        refuse(gateway, message, MCP_INVALID_REQUEST,
               "the message is ambiguous: it has a duplicate key, an oddly spelt key or method, "
               "or a carriage return");
    else if (message->kind != MCP_BATCH)
        server = route(gateway, message);
    else
        for (size_t offset = 0; mcp_json_next(message->value, &offset, NULL, &item);) {
            struct mcp_message part = mcp_message_parse(item);
            struct mcp_server *chosen = route(gateway, &part);
            server = chosen ? chosen : server;
        }
    if (server)
        mcp_server_send(server, message->text);
}

static void on_close(void *data)
{
    struct mcp_gateway *gateway = data;
    struct mcp_server *server;

    drop_spares(gateway);
    TAILQ_FOREACH (server, &gateway->servers, entry)
        mcp_server_finish(server);
}

static void forget_all(struct mcp_gateway *gateway)
{
    mcp_task_forget_all(gateway);
    event_free(gateway->refill_timer);
    span_free(&gateway->greeting);
    span_free(&gateway->level);
    span_free(&gateway->roots);
}

int mcp_gateway_run(int control_fd, void *data)
{
    struct mcp_gateway *gateway = data;
    struct mcp_session *session = &gateway->session;
    struct error err;

    session->on_message = on_message;
    session->on_close = on_close;
    if (mcp_session_init(session, control_fd) != 0)
        return EXIT_REFUSED;
    TAILQ_INIT(&gateway->servers);
    TAILQ_INIT(&gateway->requests);
    TAILQ_INIT(&gateway->asks);
    TAILQ_INIT(&gateway->tasks);
    gateway->refill_timer = must(evtimer_new(session->base, on_refill_timer, gateway));
    if (!mcp_server_start(gateway, MCP_MAIN, MCP_KEPT, NULL, false, &err))
        return complain("%s", err.message);
    mcp_session_run(session);
    forget_all(gateway);
    return gateway->status;
}
