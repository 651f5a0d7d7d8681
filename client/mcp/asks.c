#include "client/mcp/gateway.h"

#include <inttypes.h>
#include <stdlib.h>

/* Far from a client's own ids, so that its late cancellation of one is not taken for an ask's. */
#define SHOWN_ID_BASE UINT64_C(1000000000)

static void ask_free(struct mcp_gateway *gateway, struct mcp_ask *ask)
{
    TAILQ_REMOVE(&gateway->asks, ask, entry);
    gateway->ask_count--;
    span_free(&ask->id);
    span_free(&ask->token);
    free(ask->shown_id);
    free(ask->key);
    free(ask->shown_key);
    free(ask->task_key);
    free(ask);
}

static struct span progress_token(const struct mcp_message *request)
{
    return mcp_json_get(mcp_json_get(request->params, "_meta"), "progressToken");
}

static struct mcp_ask *ask_new(struct mcp_server *server, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = server->gateway;
    struct mcp_ask *ask = must_calloc(1, sizeof(*ask));
    struct span token = progress_token(message);

    ask->server = server;
    ask->id = span_copy(message->id);
    ask->key = mcp_id_key(ask->id);
    if (token.data && token.size <= MCP_NAME_MAX)
        ask->token = span_copy(token);
    ask->shown_id = mcp_gateway_checks(gateway)
                        ? must_printf("%" PRIu64, SHOWN_ID_BASE + ++gateway->last_ask)
                        : must_strdup(ask->id.data);
    ask->shown_key = mcp_id_key(span_of(ask->shown_id));
    ask->for_roots = mcp_message_is(message, "roots/list");
    TAILQ_INSERT_HEAD(&gateway->asks, ask, entry);
    gateway->ask_count++;
    return ask;
}

static struct mcp_ask *find_shown(struct mcp_gateway *gateway, struct span id)
{
    AUTO_FREE char *key = mcp_id_key(id);
    struct mcp_ask *ask;

    TAILQ_FOREACH (ask, &gateway->asks, entry)
        if (str_equal(ask->shown_key, key))
            break;
    return ask;
}

static struct mcp_ask *find_by_task(struct mcp_gateway *gateway, const struct mcp_message *message)
{
    AUTO_FREE char *key = mcp_id_key(mcp_json_get(message->params, "taskId"));
    struct mcp_ask *ask;

    TAILQ_FOREACH (ask, &gateway->asks, entry)
        if (ask->task_key && str_equal(ask->task_key, key))
            break;
    return ask;
}

/* Nothing has to say when a client's task is over, so the oldest is forgotten. */
static bool make_room(struct mcp_gateway *gateway)
{
    struct mcp_ask *ask, *oldest = NULL;

    if (gateway->ask_count < MCP_REQUESTS_MAX)
        return true;
    TAILQ_FOREACH (ask, &gateway->asks, entry)
        oldest = ask->task_key ? ask : oldest;
    if (!oldest)
        return false;
    ask_free(gateway, oldest);
    return true;
}

static void answer_server(struct mcp_server *server, char *owned_text)
{
    mcp_server_send_now(server, span_of(owned_text));
    free(owned_text);
}

bool mcp_ask_answer(struct mcp_gateway *gateway, const struct mcp_message *message)
{
    bool checks = mcp_gateway_checks(gateway);
    struct mcp_ask *ask = find_shown(gateway, message->id);

    if (!ask || ask->task_key)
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

    struct span task = mcp_json_get(mcp_json_get(message->result, "task"), "taskId");
    if (checks && !ask->for_roots && span_starts(task, '"'))
        ask->task_key = mcp_id_key(task);
    else
        ask_free(gateway, ask);
    return pass;
}

bool mcp_ask_notify(struct mcp_gateway *gateway, const struct mcp_message *message)
{
    struct mcp_ask *ask;

    if (mcp_message_is(message, "notifications/progress")) {
        struct span token = mcp_json_get(message->params, "progressToken");
        if ((ask = find_shown(gateway, token)) && ask->token.data)
            answer_server(ask->server, mcp_replace(message->text, token, ask->token));
        return true;
    }
    if (mcp_message_is(message, "notifications/tasks/status")) {
        if ((ask = find_by_task(gateway, message)))
            mcp_server_send_now(ask->server, message->text);
        return true;
    }

    struct span id = mcp_json_get(message->params, "requestId");
    if (!mcp_message_is(message, "notifications/cancelled") || mcp_request_find(gateway, id) ||
        !(ask = find_shown(gateway, id)))
        return false;
    answer_server(ask->server, mcp_replace(message->text, id, ask->id));
    return true;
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
        if (!gateway->session.closing && !ask->task_key)
            mcp_session_send(
                &gateway->session,
                must_printf("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\","
                            "\"params\":{\"requestId\":%s}}",
                            ask->shown_id));
        ask_free(gateway, ask);
    }
}

/* Every server counts from the same start, so the client sees a new number as both the id and the
 * progress token. */
static char *renumber(const struct mcp_ask *ask, const struct mcp_message *message)
{
    char *text = mcp_replace(message->text, message->id, span_of(ask->shown_id));

    if (!progress_token(message).data)
        return text;

    AUTO_FREE char *first = text;
    struct mcp_message changed = mcp_message_parse(span_of(first));
    return mcp_replace(changed.text, progress_token(&changed), span_of(ask->shown_id));
}

bool mcp_ask_take(struct mcp_server *server, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = server->gateway;
    bool is_main = mcp_server_is_main(server);
    bool idle = !is_main && (server->warmth != MCP_READY || !mcp_request_of(server));
    bool for_roots = mcp_message_is(message, "roots/list");
    const struct mcp_ask *about = find_by_task(gateway, message);
    struct span id = message->id;

    if (for_roots && !is_main && gateway->roots.data) {
        answer_server(server, must_printf("{\"jsonrpc\":\"2.0\",\"id\":%.*s,\"result\":%s}",
                                          (int)id.size, id.data, gateway->roots.data));
        mcp_server_settle(server);
    } else if (idle && mcp_message_is(message, "ping")) {
        answer_server(server, mcp_result(id, json_object()));
    } else if (idle && !for_roots) {
        answer_server(server,
                      mcp_error(id, MCP_INVALID_REQUEST, "this server has no call to ask for"));
    } else if (mcp_gateway_checks(gateway) && str_starts(message->method, "tasks/") &&
               !(about && about->server == server)) {
        answer_server(server, mcp_error(id, MCP_INVALID_PARAMS, "this server has no such task"));
    } else if (!make_room(gateway)) {
        answer_server(server, mcp_error(id, MCP_INTERNAL_ERROR, "too many unanswered requests"));
    } else {
        struct mcp_ask *ask = ask_new(server, message);
        if (!mcp_gateway_checks(gateway))
            return true;
        mcp_session_send(&gateway->session, renumber(ask, message));
    }
    return false;
}

bool mcp_ask_withdraw(struct mcp_server *server, const struct mcp_message *message)
{
    struct mcp_gateway *gateway = server->gateway;
    struct span id = mcp_json_get(message->params, "requestId");
    AUTO_FREE char *key = mcp_id_key(id);
    struct mcp_ask *ask;

    TAILQ_FOREACH (ask, &gateway->asks, entry)
        if (ask->server == server && !ask->task_key && str_equal(ask->key, key))
            break;
    if (!ask)
        return false;
    mcp_session_send(&gateway->session, mcp_replace(message->text, id, span_of(ask->shown_id)));
    ask_free(gateway, ask);
    return true;
}
