#include "client/mcp/session.h"

#include "client/base/complain.h"
#include "lib/text/text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOG_BACKLOG_MAX MIB

void mcp_session_note_revision(struct mcp_session *session, struct span holder)
{
    AUTO_FREE char *version = mcp_json_text(mcp_json_get(holder, "protocolVersion"));

    if (version)
        session->splits_batch_errors = strcmp(version, MCP_FIRST_WITH_OPTIONAL_ID) < 0;
}

void mcp_session_send(struct mcp_session *session, char *owned_text)
{
    AUTO_FREE char *text = owned_text;
    AUTO_FREE char *errors = session->splits_batch_errors && mcp_error_lacks_id(text)
                                 ? mcp_error_for_each(text, session->batch, MCP_REQUESTS_MAX)
                                 : NULL;

    mcp_writer_line(session->out, span_of(errors ? errors : text));
}

void mcp_session_log(struct mcp_session *session, const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list list;

    if (mcp_writer_backlog(session->log) > LOG_BACKLOG_MAX)
        return;
    va_start(list, format);
    if (vasprintf(&text, format, list) < 0)
        abort();
    va_end(list);

    AUTO_FREE char *printable = text_printable(text);
    mcp_writer_line(session->log, span_of(printable));
}

static void session_abort(struct mcp_session *session)
{
    session->closing = session->aborted = true;
    mcp_jail_cancel_all(session);
}

void mcp_session_check_end(void *data)
{
    struct mcp_session *session = data;

    if (mcp_writer_closed(session->out))
        session_abort(session);
    if (!session->closing || !LIST_EMPTY(&session->jails) ||
        (!session->aborted && mcp_writer_backlog(session->out) > 0))
        return;
    /* Nobody need read the log, so it gets only a moment. */
    event_base_loopexit(session->base,
                        &(struct timeval){ .tv_sec = mcp_writer_backlog(session->log) > 0 });
}

static void on_broker_stop(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    session_abort(data);
    mcp_session_check_end(data);
}

static void refuse(struct mcp_session *session, struct span id, enum mcp_error code,
                   const char *text)
{
    mcp_session_log(session, "tooljail: refused a line from the client: %s", text);
    mcp_session_send(session, mcp_error(id, code, text));
}

/* One error for each long line: at once if its id comes first, and otherwise when it ends. */
static void refuse_long_line(struct mcp_session *session, enum mcp_input input, struct span text)
{
    static bool answered;
    struct span id = input == MCP_LONG_HEAD ? mcp_id_in_head(text) : mcp_id_in_tail(text);

    if (input == MCP_LONG_HEAD ? id.data != NULL : !answered)
        refuse(session, id, MCP_INVALID_REQUEST, "the message is too large: the limit is 64 MiB");
    answered = input == MCP_LONG_HEAD && id.data;
}

static void deliver(struct mcp_session *session, const struct mcp_message *message)
{
    if (mcp_message_is(message, "initialize"))
        mcp_session_note_revision(session, message->params);
    if (message->kind == MCP_BATCH)
        session->batch = message->value;
    session->on_message(session->owner, message);
    session->batch = (struct span){ 0 };
}

static void on_client_input(void *data, enum mcp_input input, struct span text)
{
    struct mcp_session *session = data;

    if (session->aborted)
        return;
    if (input == MCP_END) {
        session->closing = true;
        session->on_close(session->owner);
        mcp_session_check_end(session);
        return;
    }
    if (input != MCP_LINE) {
        refuse_long_line(session, input, text);
        return;
    }

    struct mcp_message message = mcp_message_parse(text);
    struct span first;
    if (message.kind == MCP_NOT_JSON)
        refuse(session, message.id, MCP_PARSE_ERROR, "the line is not JSON, or nests too deeply");
    else if (message.kind == MCP_INVALID ||
             (message.kind == MCP_BATCH &&
              !mcp_json_next(message.value, &(size_t){ 0 }, NULL, &first)))
        refuse(session, message.id, MCP_INVALID_REQUEST, "the line is not a JSON-RPC message");
    else
        deliver(session, &message);
}

int mcp_session_init(struct mcp_session *session, int control_fd)
{
    struct event_config *config = must(event_config_new());

    /* epoll refuses regular files, which stdin and stdout may be. */
    event_config_require_features(config, EV_FEATURE_FDS);
    event_config_avoid_method(config, "select");
    event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV);
    session->base = event_base_new_with_config(config);
    event_config_free(config);
    if (!session->base)
        return complain("cannot start the event loop");
    session->control_fd = control_fd;
    session->out = mcp_writer_new(session->base, STDOUT_FILENO, mcp_session_check_end, session);
    session->log = mcp_writer_new(session->base, STDERR_FILENO, mcp_session_check_end, session);
    return 0;
}

void mcp_session_run(struct mcp_session *session)
{
    struct mcp_reader *in =
        mcp_reader_new(session->base, STDIN_FILENO, MCP_MESSAGE_MAX, on_client_input, session);

    mcp_reader_follow(in, session->out, MCP_BACKLOG_MAX);
    event_base_once(session->base, session->control_fd, EV_READ, on_broker_stop, session, NULL);
    event_base_dispatch(session->base);
    mcp_reader_free(in);
}

const char *mcp_receipt_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

void mcp_receipt_print_notes(const json_t *receipt, FILE *stream)
{
    const json_t *item;
    size_t i;

    json_array_foreach (json_object_get(receipt, "denials"), i, item)
        fprintf(stream, "\nDenied by the jail: %s %s (count: %lld)", mcp_receipt_text(item, "kind"),
                mcp_receipt_text(item, "target"),
                json_integer_value(json_object_get(item, "count")));
    json_array_foreach (json_object_get(receipt, "hints"), i, item)
        fprintf(stream, "\nHint: %s", json_is_string(item) ? json_string_value(item) : "");
    json_array_foreach (json_object_get(receipt, "warnings"), i, item)
        fprintf(stream, "\nWarning: %s", json_is_string(item) ? json_string_value(item) : "");
}
