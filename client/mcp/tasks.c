/* Calls that a server has answered with a task (the extension io.modelcontextprotocol/tasks), where
 * there are several jails. Each task stays with its jail until its end is known. From then on the
 * gateway answers for it. */
#include "client/mcp/gateway.h"

#include "lib/text/units.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LAST_LOOK_USEC (2 * USEC_PER_SEC)
#define TIME_TEXT_MAX 64

struct mcp_task {
    struct mcp_server *server;        /* NULL once it has a `result` */
    struct span id, version, created; /* the server's; copies */
    char *shown_id, *shown_key;       /* the client's */
    char *result;                     /* of every later tasks/get */
    bool canceled, overdue;
    struct event *timer; /* the deadline, if it has a jail of its own */
    TAILQ_ENTRY(mcp_task) entry;
};

static bool is_text(struct span value, const char *text)
{
    AUTO_FREE char *found = value.size <= MCP_NAME_MAX ? mcp_json_text(value) : NULL;

    return found && str_equal(found, text);
}

static struct mcp_task *find_key(struct mcp_gateway *gateway, const char *key)
{
    struct mcp_task *task;

    TAILQ_FOREACH (task, &gateway->tasks, entry)
        if (str_equal(task->shown_key, key))
            break;
    return task;
}

static struct mcp_task *find(struct mcp_gateway *gateway, struct span shown_id)
{
    AUTO_FREE char *key = mcp_id_key(shown_id);

    return find_key(gateway, key);
}

struct mcp_task *mcp_task_of(const struct mcp_server *server)
{
    struct mcp_task *task;

    TAILQ_FOREACH (task, &server->gateway->tasks, entry)
        if (task->server == server && !task->canceled)
            break;
    return task;
}

static void task_free(struct mcp_gateway *gateway, struct mcp_task *task)
{
    TAILQ_REMOVE(&gateway->tasks, task, entry);
    gateway->task_count--;
    gateway->task_bytes -= task->result ? strlen(task->result) : 0;
    event_free(task->timer);
    span_free(&task->id);
    span_free(&task->version);
    span_free(&task->created);
    free(task->shown_id);
    free(task->shown_key);
    free(task->result);
    free(task);
}

/* Forgets the oldest of those that have ended, or else of `server`'s. */
static void make_room(struct mcp_gateway *gateway, const struct mcp_server *server)
{
    for (int pass = 0; pass < 2; pass++)
        for (struct mcp_task *task = TAILQ_FIRST(&gateway->tasks), *next; task; task = next) {
            next = TAILQ_NEXT(task, entry);
            if (gateway->task_count < MCP_REQUESTS_MAX && gateway->task_bytes < MCP_MESSAGE_MAX)
                return;
            if (task->server == (pass == 0 ? NULL : server))
                task_free(gateway, task);
        }
}

static void settle(struct mcp_task *task, char *owned_result)
{
    struct mcp_gateway *gateway = task->server->gateway;

    if (gateway->task_bytes >= MCP_MESSAGE_MAX)
        make_room(gateway, NULL);
    evtimer_del(task->timer);
    task->server = NULL;
    task->result = owned_result;
    gateway->task_bytes += strlen(owned_result);
}

/* A copy of `text`, in whose `holder` the task has the id that the client knows. */
static char *as_shown(const struct mcp_task *task, struct span text, struct span holder)
{
    struct span id = mcp_json_get(holder, "taskId");

    return id.data ? mcp_replace(text, id, span_of(task->shown_id))
                   : must(strndup(text.data, text.size));
}

/* `state` is the result of a tasks/get. */
static void settle_if_over(struct mcp_task *task, struct span state)
{
    struct span status = mcp_json_get(state, "status");

    if (is_text(status, "completed") || is_text(status, "failed") || is_text(status, "cancelled"))
        settle(task, as_shown(task, state, state));
}

static void stop_overdue(struct mcp_server *server)
{
    int64_t usec = (int64_t)server->gateway->timeout_usec[server->rights];

    mcp_server_stop(server, MCP_STOP_DEADLINE,
                    "The task did not end within the timeout of %s (--timeout), so it was stopped.",
                    unit_format(UNIT_USEC, usec).text);
}

/* It may have ended since the client last asked. */
static void on_deadline(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct mcp_task *task = data;

    if (task->overdue) {
        stop_overdue(task->server);
        return;
    }

    AUTO_FREE char *text = must_printf(
        "{\"jsonrpc\":\"2.0\",\"id\":" MCP_TASK_LOOK_ID ",\"method\":\"tasks/get\","
        "\"params\":{\"taskId\":%s,\"_meta\":{\"" MCP_META "protocolVersion\":%s,"
        "\"" MCP_META "clientCapabilities\":{\"extensions\":{\"" MCP_META "tasks\":{}}}}}}",
        task->id.data, task->version.data);
    task->overdue = true;
    mcp_timer_set(task->timer, LAST_LOOK_USEC);
    mcp_server_send(task->server, span_of(text));
}

void mcp_task_take_look(struct mcp_server *server, const struct mcp_message *answer)
{
    struct mcp_task *task = mcp_task_of(server);

    if (!task || !task->overdue)
        return;
    settle_if_over(task, answer->result);
    if (task->result)
        mcp_server_finish(server);
    else
        stop_overdue(server);
}

static struct mcp_task *task_new(const struct mcp_request *call, struct span state)
{
    struct mcp_gateway *gateway = call->gateway;
    struct span id = mcp_json_get(state, "taskId"), created = mcp_json_get(state, "createdAt");

    if (!call->version.data || !is_text(mcp_json_get(state, "resultType"), "task") ||
        !span_starts(id, '"') || id.size > MCP_NAME_MAX)
        return NULL;

    struct mcp_task *task = must_calloc(1, sizeof(*task));
    *task = (struct mcp_task){
        .server = call->server,
        .id = span_copy(id),
        .version = span_copy(call->version),
        .created =
            created.data && created.size <= TIME_TEXT_MAX ? span_copy(created) : (struct span){ 0 },
        .shown_id = must(strndup(id.data, id.size)),
        .timer = must(evtimer_new(gateway->session.base, on_deadline, task)),
    };
    while (find(gateway, span_of(task->shown_id))) {
        free(task->shown_id);
        task->shown_id = must_printf("\"tooljail-%" PRIu64 "\"", ++gateway->last_task);
    }
    task->shown_key = mcp_id_key(span_of(task->shown_id));
    make_room(gateway, call->server);
    TAILQ_INSERT_TAIL(&gateway->tasks, task, entry);
    gateway->task_count++;
    if (call->server->role == MCP_ONE_CALL)
        mcp_timer_set(task->timer, gateway->timeout_usec[call->rights]);
    return task;
}

/* That is how a server answers for a task that has expired. */
static bool is_unknown(const struct mcp_message *answer)
{
    struct span code = mcp_json_get(mcp_json_get(answer->value, "error"), "code");

    return !answer->result.data && code.data && strtol(code.data, NULL, 10) == MCP_INVALID_PARAMS;
}

void mcp_task_take_news(struct mcp_server *server, const struct mcp_message *notification)
{
    struct span state = notification->params;
    struct mcp_task *task = find(server->gateway, mcp_json_get(state, "taskId"));

    if (!task || task->server != server)
        return;

    AUTO_FREE char *result =
        must_printf("{\"resultType\":\"complete\",%.*s", (int)state.size - 1, state.data + 1);
    settle_if_over(task, span_of(result));
}

char *mcp_task_take_answer(const struct mcp_request *request, const struct mcp_message *answer)
{
    struct mcp_task *task = request->purpose == MCP_CALL ? task_new(request, answer->result)
                            : request->task_key ? find_key(request->gateway, request->task_key)
                                                : NULL;

    if (task && request->purpose == MCP_TASK_GET && task->server == request->server &&
        is_unknown(answer))
        task_free(request->gateway, task);
    if (!task || !answer->result.data)
        return NULL;

    char *text = as_shown(task, answer->text, answer->result);
    task->canceled |= request->purpose == MCP_TASK_CANCEL;
    if (request->purpose == MCP_TASK_GET && task->server == request->server)
        settle_if_over(task, answer->result);
    return text;
}

bool mcp_task_answer_for(struct mcp_request *request)
{
    struct mcp_task *task =
        request->task_key ? find_key(request->gateway, request->task_key) : NULL;

    if (!task || !task->result)
        return false;
    mcp_session_send(&request->gateway->session,
                     must_printf("{\"jsonrpc\":\"2.0\",\"id\":%s,\"result\":%s}", request->id.data,
                                 request->purpose == MCP_TASK_GET
                                     ? task->result
                                     : "{\"resultType\":\"complete\"}"));
    mcp_request_free(request);
    return true;
}

bool mcp_task_route(struct mcp_request *request, const struct mcp_message *message)
{
    struct span id = mcp_json_get(message->params, "taskId");
    struct mcp_task *task = find(request->gateway, id);

    if (!task)
        return false;
    request->task_key = must_strdup(task->shown_key);
    if (mcp_task_answer_for(request))
        return true;

    AUTO_FREE char *text = mcp_replace(message->text, id, task->id);
    request->rights = task->server->rights;
    mcp_request_assign(request, task->server);
    mcp_server_send(task->server, span_of(text));
    return true;
}

bool mcp_task_is_elsewhere(struct mcp_gateway *gateway, struct span shown_id)
{
    const struct mcp_task *task = find(gateway, shown_id);

    return task && !(task->server && mcp_server_is_main(task->server) &&
                     str_equal(task->shown_id, task->id.data));
}

char *mcp_task_narrow_listen(struct mcp_gateway *gateway, const struct mcp_message *message)
{
    struct span ids = mcp_json_get(mcp_json_get(message->params, "notifications"), "taskIds"), id;

    if (!span_starts(ids, '['))
        return NULL;

    AUTO_FREE char *kept = must_calloc(ids.size + 1, 1);
    char *at = stpcpy(kept, "[");
    for (size_t offset = 0, count = 0;
         count < MCP_REQUESTS_MAX && mcp_json_next(ids, &offset, NULL, &id); count++)
        if (!mcp_task_is_elsewhere(gateway, id))
            at = mempcpy(stpcpy(at, at > kept + 1 ? "," : ""), id.data, id.size);
    *at = ']';
    return mcp_replace(message->text, ids, span_of(kept));
}

static char *lost_result(const struct mcp_task *task, const char *cause)
{
    AUTO_FREE char *valid = mcp_valid_text(cause, strlen(cause));
    json_auto_t *error =
        must(json_pack("{si ss+}", "code", MCP_INTERNAL_ERROR, "message", "tooljail: ", valid));
    AUTO_FREE char *error_text = must(json_dumps(error, JSON_COMPACT));
    time_t seconds = (time_t)(realtime_usec() / USEC_PER_SEC);
    char now[TIME_TEXT_MAX];

    strftime(now, sizeof(now), "\"%FT%TZ\"", gmtime_r(&seconds, &(struct tm){ 0 }));
    return must_printf("{\"resultType\":\"complete\",\"taskId\":%s,\"createdAt\":%s,"
                       "\"lastUpdatedAt\":%s,\"ttlMs\":null,\"status\":%s%s}",
                       task->shown_id, task->created.data ? task->created.data : now, now,
                       task->canceled ? "\"cancelled\"" : "\"failed\",\"error\":",
                       task->canceled ? "" : error_text);
}

void mcp_task_lose_all(struct mcp_server *server, const char *cause)
{
    struct mcp_task *task;

    TAILQ_FOREACH (task, &server->gateway->tasks, entry)
        if (task->server == server)
            settle(task, lost_result(task, cause));
}

void mcp_task_forget_all(struct mcp_gateway *gateway)
{
    for (struct mcp_task *task = TAILQ_FIRST(&gateway->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, entry);
        task_free(gateway, task);
    }
}
