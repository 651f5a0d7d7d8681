#include "client/mcp/shell.h"

#include "client/base/complain.h"

#include <stdlib.h>

#define CLOSE_WAIT_SEC 3

/* Newest first. Only the first is stateless. */
static const char *const versions[] = {
    "2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05",
};

struct shell_answer {
    struct mcp_shell *shell;
    bool batch;
    size_t holders;
    char *text; /* the responses so far, with commas between them */
};

static void answer_add(struct shell_answer *answer, char *owned_response)
{
    if (answer->text) {
        AUTO_FREE char *before = answer->text;
        AUTO_FREE char *added = owned_response;
        owned_response = must_printf("%s,%s", before, added);
    }
    answer->text = owned_response;
}

static void answer_release(struct shell_answer *answer)
{
    if (--answer->holders > 0)
        return;
    if (answer->text)
        mcp_session_send(&answer->shell->session,
                         must_printf(answer->batch ? "[%s]" : "%s", answer->text));
    free(answer->text);
    free(answer);
}

static json_t *server_info(void)
{
    return must(json_pack("{ss ss}", "name", "tooljail", "version", TOOLJAIL_VERSION));
}

/* Takes `result`. */
static void answer_result(struct shell_answer *answer, struct span id, json_t *result,
                          bool stateless)
{
    if (stateless)
        json_object_update_new(result, json_pack("{ss s{so}}", "resultType", "complete", "_meta",
                                                 MCP_META "serverInfo", server_info()));
    answer_add(answer, mcp_result(id, must(result)));
}

void shell_answer_call(struct shell_call *call, json_t *owned_result)
{
    if (owned_result)
        answer_result(call->answer, call->id, owned_result, call->stateless);
    answer_release(call->answer);
}

static void start_call(struct shell_answer *answer, const struct mcp_message *message,
                       bool stateless)
{
    const struct shell_tool *const *tool = answer->shell->tools;
    AUTO_FREE char *name = mcp_message_tool(message);

    while (*tool && !(name && str_equal(name, (*tool)->name)))
        tool++;
    if (!*tool) {
        answer_add(answer, mcp_error(message->id, MCP_INVALID_PARAMS,
                                     "no such tool: tools/list names those that there are"));
        return;
    }

    struct shell_call *call = must_calloc(1, sizeof(*call));
    *call = (struct shell_call){
        .shell = answer->shell,
        .tool = *tool,
        .answer = answer,
        .id = span_copy(message->id),
        .key = mcp_id_key(message->id),
        .stateless = stateless,
    };
    answer->holders++;
    shell_call_start(call, mcp_json_get(message->params, "arguments"));
}

static json_t *version_list(void)
{
    json_t *list = must(json_array());

    for (size_t i = 0; i < ARRAY_LEN(versions); i++)
        json_array_append_new(list, json_string(versions[i]));
    return list;
}

static int find_version(const char *version)
{
    for (size_t i = 0; version && i < ARRAY_LEN(versions); i++)
        if (str_equal(version, versions[i]))
            return (int)i;
    return -1;
}

static json_t *initialize_result(const struct mcp_message *message)
{
    AUTO_FREE char *wanted = mcp_json_text(mcp_json_get(message->params, "protocolVersion"));
    int index = find_version(wanted);

    return json_pack("{ss s{s{}} so}", "protocolVersion", versions[MAX(index, 1)], "capabilities",
                     "tools", "serverInfo", server_info());
}

static json_t *cacheable(json_t *result, bool stateless)
{
    if (stateless)
        json_object_update_new(result, json_pack("{si ss}", "ttlMs", 0, "cacheScope", "private"));
    return result;
}

/* Returns whether a request that names its revision may go on. */
static bool check_meta(struct shell_answer *answer, const struct mcp_message *message)
{
    AUTO_FREE char *version = mcp_json_text(mcp_message_version(message));
    struct span meta = mcp_json_get(message->params, "_meta");

    if (version && find_version(version) < 0)
        answer_add(answer,
                   mcp_response(message->id, "error",
                                json_pack("{si ss s{so ss}}", "code", MCP_UNSUPPORTED_VERSION,
                                          "message", "Unsupported protocol version", "data",
                                          "supported", version_list(), "requested", version)));
    else if (!version || !span_starts(mcp_json_get(meta, MCP_META "clientCapabilities"), '{'))
        answer_add(answer, mcp_error(message->id, MCP_INVALID_PARAMS,
                                     "_meta needs " MCP_META "protocolVersion and " MCP_META
                                     "clientCapabilities"));
    else
        return true;
    return false;
}

static void take_request(struct shell_answer *answer, const struct mcp_message *message)
{
    bool discover = mcp_message_is(message, "server/discover");
    bool stateless = discover || mcp_message_version(message).data;
    json_t *result = NULL;

    if (stateless && !check_meta(answer, message))
        return;
    if (mcp_message_is(message, "tools/call"))
        start_call(answer, message, stateless);
    else if (mcp_message_is(message, "tools/list"))
        result = cacheable(json_pack("{sO}", "tools", answer->shell->listed), stateless);
    else if (discover)
        result = cacheable(
            json_pack("{so s{s{}}}", "supportedVersions", version_list(), "capabilities", "tools"),
            stateless);
    else if (mcp_message_is(message, "initialize"))
        result = initialize_result(message);
    else if (mcp_message_is(message, "ping"))
        result = json_object();
    else
        answer_add(answer, mcp_error(message->id, MCP_METHOD_NOT_FOUND, "no such method"));
    if (result)
        answer_result(answer, message->id, result, stateless);
}

static void take_message(struct shell_answer *answer, const struct mcp_message *message)
{
    if (message->kind == MCP_NOTIFICATION && mcp_message_is(message, "notifications/cancelled")) {
        AUTO_FREE char *key = mcp_id_key(mcp_json_get(message->params, "requestId"));
        shell_calls_cancel(answer->shell, key);
    } else if (message->kind == MCP_REQUEST && !message->ambiguous) {
        take_request(answer, message);
    } else if (message->kind != MCP_NOTIFICATION && message->kind != MCP_RESPONSE) {
        answer_add(answer, mcp_error(message->id, MCP_INVALID_REQUEST,
                                     "the message is ambiguous, or is not JSON-RPC"));
    }
}

static void on_message(void *data, const struct mcp_message *message)
{
    struct shell_answer *answer = must_calloc(1, sizeof(*answer));
    struct span items[MCP_CALLS_MAX + 1];
    size_t count = 0, offset = 0;

    *answer = (struct shell_answer){ .shell = data, .holders = 1 };
    while (count < ARRAY_LEN(items) && mcp_json_next(message->value, &offset, NULL, &items[count]))
        count++;
    if (message->kind != MCP_BATCH) {
        take_message(answer, message);
    } else if (count > MCP_CALLS_MAX) {
        answer_add(answer, mcp_error(message->id, MCP_INVALID_REQUEST,
                                     "a batch holds at most 16 messages"));
    } else {
        answer->batch = true;
        for (size_t i = 0; i < count; i++) {
            struct mcp_message part = mcp_message_parse(items[i]);
            take_message(answer, &part);
        }
    }
    answer_release(answer);
}

static void on_close_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    shell_calls_cancel(data, NULL);
}

static void on_close(void *data)
{
    struct mcp_shell *shell = data;

    event_base_once(shell->session.base, -1, EV_TIMEOUT, on_close_timer, shell,
                    &(struct timeval){ .tv_sec = CLOSE_WAIT_SEC });
}

int mcp_shell_run(int control_fd, void *data)
{
    struct mcp_shell *shell = data;

    shell->session.on_message = on_message;
    shell->session.on_close = on_close;
    if (mcp_session_init(&shell->session, control_fd) != 0)
        return EXIT_REFUSED;
    TAILQ_INIT(&shell->calls);
    shell->jobs = must(json_object());
    mcp_session_run(&shell->session);
    return 0;
}
