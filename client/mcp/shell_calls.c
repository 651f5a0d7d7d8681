/* The calls under way: when each may give its next order, and what becomes of the reply. */
#include "client/mcp/shell.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static void dispatch(struct mcp_shell *shell);

json_t *shell_failure(const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list list;

    va_start(list, format);
    if (vasprintf(&text, format, list) < 0)
        abort();
    va_end(list);

    AUTO_FREE char *valid = mcp_valid_text(text, strlen(text));
    return mcp_tool_result(valid, true);
}

json_t *shell_call_order(struct shell_call *call, enum shell_order order, const char *subject,
                         struct span body)
{
    size_t head = subject ? strlen(subject) + 1 : 0;
    char *text = must_calloc(head + body.size + 1, 1);

    if (subject)
        memcpy(text, subject, head);
    if (body.size > 0)
        memcpy(text + head, body.data, body.size);
    span_free(&call->text);
    call->text = (struct span){ text, head + body.size };
    call->order = order;
    return NULL;
}

static void call_end(struct shell_call *call, json_t *owned_result)
{
    struct mcp_shell *shell = call->shell;

    shell_answer_call(call, owned_result);
    TAILQ_REMOVE(&shell->calls, call, entry);
    shell->call_count--;
    shell->call_bytes -= call->bytes;
    json_decref(call->arguments);
    span_free(&call->text);
    span_free(&call->id);
    free(call->key);
    free(call);
}

static json_t *explain_refusal(const struct shell_call *call, const struct error *refusal)
{
    struct mcp_session *session = &call->shell->session;
    struct error err = *refusal;
    int none[MCP_FD_COUNT];

    if (err.kind == ERROR_NO_SESSION && !session->closing)
        mcp_broker_start(session->control_fd, 0, SHELL_RENEW, (struct span){ 0 }, none, &err);
    return shell_failure("tooljail could not %s: %s",
                         call->tool->brief ? "do that" : "run the command", err.message);
}

static void on_reply(void *data, json_t *reply, const struct error *err)
{
    struct shell_call *call = data;
    struct mcp_shell *shell = call->shell;
    json_t *result = NULL;

    call->jail = NULL;
    if (!call->canceled)
        result = reply ? call->tool->take_reply(call, reply) : explain_refusal(call, err);
    if (result || call->canceled)
        call_end(call, result);
    dispatch(shell);
}

/* Returns false if the call has ended. */
static bool give_order(struct shell_call *call)
{
    int fds[MCP_FD_COUNT];
    struct error err;

    call->jail =
        mcp_jail_start(&call->shell->session, call->order, call->text, fds, on_reply, call, &err);
    span_free(&call->text);
    if (!call->jail) {
        call_end(call, explain_refusal(call, &err));
        return false;
    }
    if (call->order != SHELL_RUN)
        mcp_jail_only_asks(call->jail);
    return true;
}

static void dispatch(struct mcp_shell *shell)
{
    size_t running = 0;

    for (struct shell_call *call = TAILQ_FIRST(&shell->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, entry);
        if (!call->jail && ((!call->tool->brief && running >= MCP_CALLS_MAX) || !give_order(call)))
            continue;
        if (call->tool->brief && !call->canceled)
            return;
        running += !call->tool->brief;
    }
}

void shell_calls_cancel(struct mcp_shell *shell, const char *key)
{
    for (struct shell_call *call = TAILQ_FIRST(&shell->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, entry);
        if (key && !str_equal(call->key, key))
            continue;
        call->canceled |= key != NULL;
        if (call->jail)
            mcp_jail_cancel(call->jail);
        else
            call_end(call, NULL);
    }
    dispatch(shell);
}

void shell_call_start(struct shell_call *call, struct span arguments)
{
    struct mcp_shell *shell = call->shell;

    TAILQ_INSERT_TAIL(&shell->calls, call, entry);
    call->arguments = must(json_object());
    call->bytes = arguments.size;
    shell->call_count++;
    shell->call_bytes += call->bytes;

    AUTO_FREE char *fault =
        shell->call_count > MCP_REQUESTS_MAX || shell->call_bytes > MCP_BACKLOG_MAX
            ? must_strdup("Too many calls are waiting. Try again when some have ended.")
            : shell_arguments_read(call->tool, arguments, call->arguments);
    json_t *result = fault ? shell_failure("%s", fault) : call->tool->begin(call);
    if (result)
        call_end(call, result);
    dispatch(shell);
}
