#include "client/mcp/gateway.h"

#include <stdlib.h>
#include <string.h>

/* The take_ functions return whether the message goes to the client as it is. */

/* A server cancels a request of its own; or, in the stateless revision, ends a subscription. */
static bool take_cancel(struct mcp_server *server, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = server->gateway;
    struct mcp_request *request =
        mcp_request_find(gateway, mcp_json_get(message->params, "requestId"));

    if (mcp_ask_withdraw(server, message))
        return false;
    if (!request || request->server != server ||
        (request->purpose != MCP_LISTEN && request->purpose != MCP_TASK_RESULT))
        return !mcp_gateway_checks(gateway);
    mcp_request_free(request);
    return true;
}

static bool take_notification(struct mcp_server *server, const struct mcp_message *message)
{
    if (mcp_message_is(message, "notifications/cancelled"))
        return take_cancel(server, message);
    if (mcp_message_is(message, "notifications/tasks")) {
        if (!mcp_server_is_main(server) ||
            mcp_task_is_elsewhere(server->gateway, mcp_json_get(message->params, "taskId")))
            return false;
        mcp_task_take_news(server, message);
        return true;
    }
    /* Lists are the main server's, and the others speak only about the call that they are running.
     */
    return mcp_server_is_main(server) || (server->warmth == MCP_READY && mcp_request_of(server) &&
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

static bool take_response(struct mcp_server *server, const struct mcp_message *message,
                          bool in_batch)
{
    struct mcp_gateway *gateway = server->gateway;
    struct mcp_request *request = mcp_request_find(gateway, message->id), *other;

    /* One jail must not answer for another. */
    if (!request || request->server != server)
        return !mcp_gateway_checks(gateway);

    enum mcp_purpose purpose = request->purpose;
    char *changed = mcp_gateway_checks(gateway) ? mcp_task_take_answer(request, message) : NULL;
    if (!changed && !in_batch)
        changed = mcp_advice_annotate(&gateway->advice, message);
    mcp_request_free(request);
    TAILQ_FOREACH (other, &gateway->requests, entry)
        other->overtaken |= other->server == server;
    if (purpose == MCP_INITIALIZE)
        mcp_session_note_revision(&gateway->session, message->result);
    if (purpose == MCP_INITIALIZE && !message->result.data)
        span_free(&gateway->greeting);
    if (message->result.data &&
        (purpose == MCP_INITIALIZE || purpose == MCP_HELLO || purpose == MCP_LIST))
        mcp_gateway_refill(gateway, 0);
    if (server->role == MCP_ONE_CALL && !mcp_task_of(server))
        mcp_server_finish(server);
    if (purpose == MCP_LIST && gateway->tools.named && message->result.data) {
        free(changed);
        send_tool_list(gateway, message);
        return false;
    }
    if (!changed)
        return true;
    mcp_session_send(&gateway->session, changed);
    return false;
}

static bool take_message(struct mcp_server *server, const struct mcp_message *message,
                         bool in_batch)
{
    if (message->ambiguous && mcp_gateway_checks(server->gateway)) {
        mcp_server_stop(server, MCP_STOP_FAULT,
                        "The server sent an ambiguous message, so it was stopped.");
        return false;
    }
    switch (message->kind) {
    case MCP_REQUEST:
        return mcp_ask_take(server, message);
    case MCP_NOTIFICATION:
        return take_notification(server, message);
    case MCP_RESPONSE:
        return take_response(server, message, in_batch);
    default:
        return false;
    }
}

void mcp_replies_handle(struct mcp_server *server, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = server->gateway;
    bool pass = message->kind != MCP_BATCH && take_message(server, message, false);
    struct span item;

    for (size_t offset = 0; mcp_json_next(message->value, &offset, NULL, &item);) {
        struct mcp_message part = mcp_message_parse(item);
        if (!take_message(server, &part, true))
            continue;
        if (mcp_gateway_checks(gateway))
            mcp_writer_line(gateway->session.out, item);
        else
            pass = true;
    }
    if (pass)
        mcp_writer_line(gateway->session.out, message->text);
}
