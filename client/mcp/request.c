#include "client/mcp/gateway.h"

#include "lib/text/units.h"

#include <stdlib.h>
#include <string.h>

static enum mcp_purpose purpose_of(const struct mcp_message *message)
{
    static const struct {
        const char *method;
        enum mcp_purpose purpose;
    } table[] = {
        { "tools/call", MCP_CALL },          { "tools/list", MCP_LIST },
        { "initialize", MCP_INITIALIZE },    { "server/discover", MCP_HELLO },
        { "tasks/result", MCP_TASK_RESULT }, { "subscriptions/listen", MCP_LISTEN },
        { "tasks/get", MCP_TASK_GET },       { "tasks/update", MCP_TASK_UPDATE },
        { "tasks/cancel", MCP_TASK_CANCEL },
    };

    for (size_t i = 0; i < ARRAY_LEN(table); i++)
        if (mcp_message_is(message, table[i].method))
            return table[i].purpose;
    return MCP_OTHER;
}

static bool is_hello(const struct mcp_request *request)
{
    return request->purpose == MCP_HELLO || request->purpose == MCP_INITIALIZE;
}

static uint64_t timeout_usec(const struct mcp_request *request)
{
    const struct mcp_gateway *gateway = request->gateway;

    return is_hello(request) ? gateway->start_timeout_usec : gateway->timeout_usec[request->rights];
}

/* Servers go on with a call that is canceled, so only the end of the jail stops it. A live server
 * that ignores some other method, as old ones do server/discover, keeps its state. */
static void on_timeout(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct mcp_request *request = data;
    AUTO_FREE char *text = must_printf("The server did not answer %s within the timeout of %s (%s)",
                                       request->tool ? request->tool : "a request",
                                       unit_format(UNIT_USEC, (int64_t)timeout_usec(request)).text,
                                       is_hello(request) ? "--start-timeout" : "--timeout");

    if (request->purpose != MCP_CALL && request->overtaken)
        mcp_request_fail(request, text);
    else
        mcp_server_time_out(request->server, text, timeout_usec(request));
}

struct mcp_request *mcp_request_new(struct mcp_gateway *gateway, const struct mcp_message *message)
{
    struct mcp_request *request = must_calloc(1, sizeof(*request));

    *request = (struct mcp_request){
        .gateway = gateway,
        .id = span_copy(message->id),
        .key = mcp_id_key(message->id),
        .purpose = purpose_of(message),
        .rights = MCP_MAIN,
        .timer = must(evtimer_new(gateway->session.base, on_timeout, request)),
    };
    struct span version = mcp_message_version(message);
    if (version.data && version.size <= MCP_NAME_MAX)
        request->version = span_copy(version);
    if (request->purpose == MCP_CALL)
        request->tool = mcp_message_tool(message);
    TAILQ_INSERT_TAIL(&gateway->requests, request, entry);
    gateway->request_count++;
    return request;
}

struct mcp_request *mcp_request_find(struct mcp_gateway *gateway, struct span id)
{
    AUTO_FREE char *key = mcp_id_key(id);
    struct mcp_request *request;

    TAILQ_FOREACH (request, &gateway->requests, entry)
        if (str_equal(request->key, key))
            break;
    return request;
}

struct mcp_request *mcp_request_of(const struct mcp_server *server)
{
    struct mcp_request *request;

    TAILQ_FOREACH (request, &server->gateway->requests, entry)
        if (request->server == server)
            break;
    return request;
}

void mcp_request_assign(struct mcp_request *request, struct mcp_server *server)
{
    if (server->answered && !mcp_request_of(server) && !mcp_task_of(server))
        excerpt_done(&server->excerpt);
    server->used_usec = now_usec();
    request->server = server;
    mcp_request_start_clock(request);
}

void mcp_request_start_clock(struct mcp_request *request)
{
    if (request->server->warmth == MCP_READY && request->purpose != MCP_LISTEN &&
        request->purpose != MCP_TASK_RESULT)
        mcp_timer_set(request->timer, timeout_usec(request));
}

static char *failed_call(const struct mcp_request *request, const char *text)
{
    AUTO_FREE char *named = must_printf("tooljail: %s", text);
    AUTO_FREE char *valid = mcp_valid_text(named, strlen(named));
    json_t *result = mcp_tool_result(valid, true);

    if (request->version.data)
        json_object_set_new(result, "resultType", json_string("complete"));
    return mcp_result(request->id, result);
}

/* A result would say that the server has closed it on purpose, and the client would not open it
 * again. */
static char *lost_subscription(const struct mcp_request *request, const char *text)
{
    AUTO_FREE char *valid = mcp_valid_text(text, strlen(text));
    json_auto_t *reason = must(json_pack("s+", "tooljail: ", valid));
    AUTO_FREE char *quoted = must(json_dumps(reason, JSON_ENCODE_ANY));

    return must_printf("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\",\"params\":"
                       "{\"requestId\":%s,\"reason\":%s,\"_meta\":{\"" MCP_META
                       "subscriptionId\":%s}}}",
                       request->id.data, quoted, request->id.data);
}

void mcp_request_fail(struct mcp_request *request, const char *text)
{
    struct mcp_gateway *gateway = request->gateway;

    if (mcp_task_answer_for(request))
        return;
    if (request->purpose == MCP_INITIALIZE)
        span_free(&gateway->greeting);
    mcp_session_send(&gateway->session, request->purpose == MCP_CALL ? failed_call(request, text)
                                        : request->purpose == MCP_LISTEN
                                            ? lost_subscription(request, text)
                                            : mcp_error(request->id, MCP_INTERNAL_ERROR, text));
    mcp_request_free(request);
}

void mcp_request_free(struct mcp_request *request)
{
    struct mcp_gateway *gateway = request->gateway;

    TAILQ_REMOVE(&gateway->requests, request, entry);
    gateway->request_count--;
    gateway->waiting_bytes -= request->text.size;
    event_free(request->timer);
    span_free(&request->id);
    span_free(&request->text);
    span_free(&request->version);
    free(request->key);
    free(request->task_key);
    free(request->tool);
    free(request);
}
