/* The jails of a session (session.h), from their order to their receipt. */
#include "client/mcp/session.h"

#include "client/base/options.h"
#include "client/base/report.h"
#include "lib/text/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define CANCEL_REPEAT_USEC (250 * USEC_PER_MSEC)
#define CANCEL_TRIES 120

struct mcp_jail {
    struct mcp_session *session;
    uint64_t serial;
    struct link *link;
    struct event *reply_event, *cancel_timer;
    unsigned cancels;
    struct mcp_tag tag;
    struct error notice;
    json_t *parts; /* NULL unless it only asks */
    mcp_jail_end_fn *on_end;
    void *owner;
    LIST_ENTRY(mcp_jail) entry;
};

int mcp_receipt_write(int fd, const json_t *receipt)
{
    if (fd < 0)
        return 0;

    AUTO_FREE char *text = must(json_dumps(receipt, JSON_COMPACT | JSON_ENSURE_ASCII));
    AUTO_FREE char *line = must_printf("%s\n", text);
    return write_all(fd, line, strlen(line));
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

    int r = mcp_receipt_write(session->receipt_fd, receipt);
    if (r < 0)
        mcp_session_log(session, "tooljail: cannot write a receipt: %s", strerror(-r));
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
    mcp_session_check_end(session);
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
        mcp_broker_cancel(jail->session->control_fd, jail->serial, &jail->tag) >= 0) {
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

void mcp_jail_stop(struct mcp_jail *jail, enum mcp_stop stop)
{
    if (jail->tag.stop == MCP_STOP_UNSAID)
        jail->tag.stop = stop;
    mcp_jail_cancel(jail);
}

int mcp_jail_claim(struct mcp_jail *spare, struct mcp_tag tag)
{
    int r = mcp_broker_update(spare->session->control_fd, spare->serial, &tag,
                              &(struct mcp_shortage){ 0 });

    if (r == 0)
        spare->tag = tag;
    return r;
}

int mcp_jail_look(struct mcp_jail *jail, struct mcp_shortage *ret_shortage)
{
    return mcp_broker_update(jail->session->control_fd, jail->serial, NULL, ret_shortage);
}

void mcp_jail_only_asks(struct mcp_jail *jail)
{
    jail->parts = must(json_array());
}

static struct mcp_jail *start(struct mcp_session *session, size_t request, struct span command,
                              struct mcp_tag tag, int ret_fds[MCP_FD_COUNT],
                              mcp_jail_end_fn *on_end, void *owner, struct error *err)
{
    uint64_t serial = ++session->last_serial;

    if (session->aborted) {
        error_set(err, EPIPE, "tooljail is stopping");
        return NULL;
    }
    if (mcp_broker_start_as(session->control_fd, serial, request, command, &tag, ret_fds, err) < 0)
        return NULL;

    struct mcp_jail *jail = must_calloc(1, sizeof(*jail));
    int fd = fd_take(&ret_fds[MCP_FD_CONNECTION]);
    *jail = (struct mcp_jail){
        .session = session,
        .serial = serial,
        .tag = tag,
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

struct mcp_jail *mcp_jail_start(struct mcp_session *session, size_t request, struct span command,
                                int ret_fds[MCP_FD_COUNT], mcp_jail_end_fn *on_end, void *owner,
                                struct error *err)
{
    return start(session, request, command, mcp_tag_make(MCP_ONE_CALL, NULL), ret_fds, on_end,
                 owner, err);
}

struct mcp_jail *mcp_jail_start_as(struct mcp_session *session, size_t request, struct mcp_tag tag,
                                   int ret_fds[MCP_FD_COUNT], mcp_jail_end_fn *on_end, void *owner,
                                   struct error *err)
{
    return start(session, request, span_of(""), tag, ret_fds, on_end, owner, err);
}

void mcp_jail_cancel_all(struct mcp_session *session)
{
    struct mcp_jail *jail;

    LIST_FOREACH (jail, &session->jails, entry)
        mcp_jail_cancel(jail);
}
