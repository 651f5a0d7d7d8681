#include "client/mcp/gateway.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The take_ functions return whether the message goes to the client as it is. */

static bool is_main(const struct mcp_server *server)
{
    return server->role == MCP_KEPT && server->rights == MCP_MAIN;
}

static void answer_server(struct mcp_server *server, char *owned_text)
{
    mcp_server_send_now(server, span_of(owned_text));
    free(owned_text);
}

static void ask_free(struct mcp_gateway *gateway, struct mcp_ask *ask)
{
    TAILQ_REMOVE(&gateway->asks, ask, entry);
    gateway->ask_count--;
    span_free(&ask->id);
    free(ask->shown_id);
    free(ask->key);
    free(ask->shown_key);
    free(ask);
}

/* Every server counts its ids from the same start, so with several the client sees new ones. */
static struct mcp_ask *ask_new(struct mcp_server *server, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = server->gateway;
    struct mcp_ask *ask = must_calloc(1, sizeof(*ask));

    ask->server = server;
    ask->id = span_copy(message->id);
    ask->key = mcp_id_key(ask->id);
    ask->shown_id = mcp_gateway_checks(gateway) ? must_printf("%" PRIu64, ++gateway->last_ask)
                                                : must_strdup(ask->id.data);
    ask->shown_key = mcp_id_key(span_of(ask->shown_id));
    ask->for_roots = mcp_message_is(message, "roots/list");
    TAILQ_INSERT_HEAD(&gateway->asks, ask, entry);
    gateway->ask_count++;
    return ask;
}

bool mcp_ask_answer(struct mcp_gateway *gateway, const struct mcp_message *message)
{
    AUTO_FREE char *key = mcp_id_key(message->id);
    bool checks = mcp_gateway_checks(gateway);
    struct mcp_ask *ask;

    TAILQ_FOREACH (ask, &gateway->asks, entry)
        if (str_equal(ask->shown_key, key))
            break;
    if (!ask)
        return !checks;

    struct mcp_server *server = ask->server;
    bool pass = !checks && server->warmth == MCP_READY && !server->retired;
    if (!pass)
        answer_server(server, mcp_replace(message->text, message->id, ask->id));
    if (ask->for_roots) {
        span_free(&gateway->roots);
        gateway->roots = span_copy(message->result);
        mcp_server_settle(server);
    }
    ask_free(gateway, ask);
    return pass;
}

bool mcp_ask_open_for_roots(const struct mcp_server *server)
{
    struct mcp_ask *ask;

    TAILQ_FOREACH (ask, &server->gateway->asks, entry)
        if (ask->server == server && ask->for_roots)
            return true;
    return false;
}

void mcp_ask_withdraw_all(struct mcp_server *server)
{
    struct mcp_gateway *gateway = server->gateway;

    for (struct mcp_ask *ask = TAILQ_FIRST(&gateway->asks), *next; ask; ask = next) {
        next = TAILQ_NEXT(ask, entry);
        if (ask->server != server)
            continue;
        if (!gateway->session.closing)
            mcp_session_send(
                &gateway->session,
                must_printf("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\","
                            "\"params\":{\"requestId\":%s}}",
                            ask->shown_id));
        ask_free(gateway, ask);
    }
}

static bool take_request(struct mcp_server *server, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = server->gateway;
    bool idle = !is_main(server) && (server->warmth != MCP_READY || !mcp_request_of(server));
    bool for_roots = mcp_message_is(message, "roots/list");
    struct span id = message->id;

    if (for_roots && !is_main(server) && gateway->roots.data) {
        answer_server(server, must_printf("{\"jsonrpc\":\"2.0\",\"id\":%.*s,\"result\":%s}",
                                          (int)id.size, id.data, gateway->roots.data));
        mcp_server_settle(server);
    } else if (idle && mcp_message_is(message, "ping")) {
        answer_server(server, mcp_result(id, json_object()));
    } else if (idle && !for_roots) {
        answer_server(server,
                      mcp_error(id, MCP_INVALID_REQUEST, "this server has no call to ask for"));
    } else if (gateway->ask_count >= MCP_REQUESTS_MAX) {
        answer_server(server, mcp_error(id, MCP_INTERNAL_ERROR, "too many unanswered requests"));
    } else {
        struct mcp_ask *ask = ask_new(server, message);
        if (!mcp_gateway_checks(gateway))
            return true;
        mcp_session_send(&gateway->session, mcp_replace(message->text, id, span_of(ask->shown_id)));
    }
    return false;
}

/* A server cancels a request of its own; or, in the stateless revision, ends a subscription. */
static bool take_cancel(struct mcp_server *server, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = server->gateway;
    struct span id = mcp_json_get(message->params, "requestId");
    AUTO_FREE char *key = mcp_id_key(id);
    struct mcp_ask *ask;

    TAILQ_FOREACH (ask, &gateway->asks, entry) {
        if (ask->server == server && str_equal(ask->key, key)) {
            mcp_session_send(&gateway->session,
                             mcp_replace(message->text, id, span_of(ask->shown_id)));
            ask_free(gateway, ask);
            return false;
        }
    }

    struct mcp_request *request = mcp_request_find(gateway, id);
    if (!request || request->server != server || request->purpose != MCP_ENDLESS)
        return !mcp_gateway_checks(gateway);
    mcp_request_free(request);
    return true;
}

static bool take_notification(struct mcp_server *server, const struct mcp_message *message)
{
    if (mcp_message_is(message, "notifications/cancelled"))
        return take_cancel(server, message);
    /* Lists are the main server's, and the others speak only about the call that they are running.
     */
    return is_main(server) || (server->warmth == MCP_READY && mcp_request_of(server) &&
                               !strstr(message->method, "/list_changed"));
}

/* The array `tools` without those that are denied. Their names leave `unseen`. */
static char *filter_tools(struct mcp_gateway *gateway, struct span tools, json_t *unseen)
{
    char *kept = must_calloc(tools.size + 3, 1), *at = stpcpy(kept, "[");
    struct span tool, name;

    for (size_t offset = 0; mcp_json_next(tools, &offset, NULL, &tool);) {
        bool clear = mcp_json_pick(tool, (const char *[]){ "name", NULL }, &name);
        AUTO_FREE char *text = clear ? mcp_json_text(name) : NULL;
        json_object_del(unseen, text);
        if (text && mcp_tools_find(&gateway->tools, text) != MCP_DENIED)
            at = mempcpy(stpcpy(at, at > kept + 1 ? "," : ""), tool.data, tool.size);
    }
    *at = ']';
    return kept;
}

static void send_tool_list(struct mcp_gateway *gateway, const struct mcp_message *message)
{
    struct span tools;

    if (!mcp_json_pick(message->result, (const char *[]){ "tools", NULL }, &tools) ||
        !span_starts(tools, '[')) {
        mcp_session_send(&gateway->session,
                         mcp_error(message->id, MCP_INTERNAL_ERROR,
                                   "the server's list of tools is missing or ambiguous"));
        return;
    }

    json_auto_t *unseen = must(json_copy(gateway->tools.named));
    AUTO_FREE char *kept = filter_tools(gateway, tools, unseen);
    mcp_session_send(&gateway->session, mcp_replace(message->text, tools, span_of(kept)));

    /* A misspelt name leaves the real tool with the default. Only a list of one page can tell. */
    const char *name;
    json_t *index;
    if (!gateway->listed && !span_starts(mcp_json_get(message->result, "nextCursor"), '"'))
        json_object_foreach (unseen, name, index)
            mcp_session_log(&gateway->session,
                            "tooljail: the tools file names \"%s\", which the server does not list",
                            name);
    gateway->listed = true;
}

static bool take_response(struct mcp_server *server, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = server->gateway;
    struct mcp_request *request = mcp_request_find(gateway, message->id), *other;

    /* One jail must not answer for another. */
    if (!request || request->server != server)
        return !mcp_gateway_checks(gateway);

    enum mcp_purpose purpose = request->purpose;
    mcp_request_free(request);
    TAILQ_FOREACH (other, &gateway->requests, entry)
        other->overtaken |= other->server == server;
    if (purpose == MCP_INITIALIZE && !message->result.data)
        span_free(&gateway->greeting);
    if (message->result.data &&
        (purpose == MCP_INITIALIZE || purpose == MCP_HELLO || purpose == MCP_LIST))
        mcp_gateway_refill(gateway, 0);
    if (server->role == MCP_ONE_CALL)
        mcp_server_finish(server);
    if (purpose != MCP_LIST || !gateway->tools.named || !message->result.data)
        return true;
    send_tool_list(gateway, message);
    return false;
}

static bool take_message(struct mcp_server *server, const struct mcp_message *message)
{
    if (message->ambiguous && mcp_gateway_checks(server->gateway)) {
        mcp_server_stop(server, "The server sent an ambiguous message, so it was stopped.");
        return false;
    }
    switch (message->kind) {
    case MCP_REQUEST:
        return take_request(server, message);
    case MCP_NOTIFICATION:
        return take_notification(server, message);
    case MCP_RESPONSE:
        return take_response(server, message);
    default:
        return false;
    }
}

void mcp_replies_handle(struct mcp_server *server, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = server->gateway;
    bool pass = message->kind != MCP_BATCH && take_message(server, message);
    struct span item;

    for (size_t offset = 0; mcp_json_next(message->value, &offset, NULL, &item);) {
        struct mcp_message part = mcp_message_parse(item);
        if (!take_message(server, &part))
            continue;
        if (mcp_gateway_checks(gateway))
            mcp_writer_line(gateway->session.out, item);
        else
            pass = true;
    }
    if (pass)
        mcp_writer_line(gateway->session.out, message->text);
}
