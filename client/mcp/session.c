#include "client/mcp/session.h"

#include "client/base/complain.h"
#include "client/base/options.h"
#include "client/base/report.h"
#include "lib/text/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOG_BACKLOG_MAX MIB
#define CANCEL_REPEAT_USEC (250 * USEC_PER_MSEC)
#define CANCEL_TRIES 120

struct mcp_jail {
    struct mcp_session *session;
    uint64_t serial;
    struct link *link;
    struct event *reply_event, *cancel_timer;
    unsigned cancels;
    struct error notice;
    json_t *parts; /* NULL unless it only asks */
    mcp_jail_end_fn *on_end;
    void *owner;
    LIST_ENTRY(mcp_jail) entry;
};

void mcp_session_send(struct mcp_session *session, char *owned_text)
{
    mcp_writer_line(session->out, span_of(owned_text));
    free(owned_text);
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
    struct mcp_jail *jail;

    session->closing = session->aborted = true;
    LIST_FOREACH (jail, &session->jails, entry)
        mcp_jail_cancel(jail);
}

static void session_check_end(void *data)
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
    session_check_end(data);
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

static void on_client_input(void *data, enum mcp_input input, struct span text)
{
    struct mcp_session *session = data;

    if (session->aborted)
        return;
    if (input == MCP_END) {
        session->closing = true;
        session->on_close(session->owner);
        session_check_end(session);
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
        session->on_message(session->owner, &message);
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
    session->out = mcp_writer_new(session->base, STDOUT_FILENO, session_check_end, session);
    session->log = mcp_writer_new(session->base, STDERR_FILENO, session_check_end, session);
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

static void record_receipt(struct mcp_session *session, const json_t *receipt)
{
    if (session->stats) {
        AUTO_FREE char *text = NULL;
        size_t size;
        FILE *stream = must(open_memstream(&text, &size));
        report_stats(receipt, stream);
        fclose(stream);
        for (char *rest = text, *line; (line = strsep(&rest, "\n")) && *line;)
            mcp_session_log(session, "%s", line);
    }
    if (session->receipt_fd >= 0) {
        AUTO_FREE char *text = must(json_dumps(receipt, JSON_COMPACT | JSON_ENSURE_ASCII));
        AUTO_FREE char *line = must_printf("%s\n", text);
        int r = write_all(session->receipt_fd, line, strlen(line));
        if (r < 0)
            mcp_session_log(session, "tooljail: cannot write a receipt: %s", strerror(-r));
    }
}

/* A model is told once, and again whenever a command fails. */
static void add_notice(const struct mcp_jail *jail, json_t *receipt)
{
    const char *notice = jail->notice.message;
    const json_t *status = json_object_get(receipt, "exitCode");
    bool succeeded = json_is_integer(status) && json_integer_value(status) == 0;

    if (notice[0] && !(succeeded && str_equal(notice, jail->session->told.message))) {
        AUTO_FREE char *printable = text_printable(notice);
        json_array_append_new(options_member(receipt, "warnings", json_array),
                              json_string(printable));
    }
    jail->session->told = jail->notice;
}

static void jail_end(struct mcp_jail *jail, json_t *receipt, const struct error *err)
{
    struct mcp_session *session = jail->session;

    if (receipt && jail->parts)
        json_object_set(receipt, "parts", jail->parts);
    else if (receipt)
        add_notice(jail, receipt);
    jail->on_end(jail->owner, receipt, err);
    if (receipt && !jail->parts)
        record_receipt(session, receipt);
    json_decref(jail->parts);
    LIST_REMOVE(jail, entry);
    event_free(jail->reply_event);
    event_free(jail->cancel_timer);
    link_free(jail->link);
    free(jail);
    session_check_end(session);
}

static void on_reply(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct mcp_jail *jail = data;
    struct error err = { 0 };

    for (;;) {
        json_auto_t *reply = NULL;
        int r = link_receive(jail->link, false, &reply, &err);
        if (r <= 0)
            jail_end(jail, reply, &err);
        if (r <= 0 || !reply)
            return;
        json_array_append(jail->parts, reply);
    }
}

/* Repeated, because a Cancel can overtake its Run. Hanging up cancels too, but loses the receipt.
 */
static void on_cancel_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct mcp_jail *jail = data;
    struct error err;

    if (jail->cancels++ < CANCEL_TRIES &&
        mcp_broker_cancel(jail->session->control_fd, jail->serial) >= 0) {
        mcp_timer_set(jail->cancel_timer, CANCEL_REPEAT_USEC);
    } else {
        error_set(&err, ECANCELED, "the call was canceled, and its receipt has not come");
        jail_end(jail, NULL, &err);
    }
}

void mcp_jail_cancel(struct mcp_jail *jail)
{
    if (jail->cancels == 0)
        mcp_timer_set(jail->cancel_timer, 0);
}

void mcp_jail_only_asks(struct mcp_jail *jail)
{
    jail->parts = must(json_array());
}

struct mcp_jail *mcp_jail_start(struct mcp_session *session, size_t request, struct span command,
                                int ret_fds[MCP_FD_COUNT], mcp_jail_end_fn *on_end, void *owner,
                                struct error *err)
{
    uint64_t serial = ++session->last_serial;

    if (session->aborted) {
        error_set(err, EPIPE, "tooljail is stopping");
        return NULL;
    }
    if (mcp_broker_start(session->control_fd, serial, request, command, ret_fds, err) < 0)
        return NULL;

    struct mcp_jail *jail = must_calloc(1, sizeof(*jail));
    int fd = fd_take(&ret_fds[MCP_FD_CONNECTION]);
    *jail = (struct mcp_jail){
        .session = session,
        .serial = serial,
        .notice = *err,
        .link = link_new(fd),
        .reply_event = must(event_new(session->base, fd, EV_READ | EV_PERSIST, on_reply, jail)),
        .cancel_timer = must(evtimer_new(session->base, on_cancel_timer, jail)),
        .on_end = on_end,
        .owner = owner,
    };
    event_add(jail->reply_event, NULL);
    LIST_INSERT_HEAD(&session->jails, jail, entry);
    return jail;
}
