#include "client/mcp/shell_orders.h"

#include "client/base/complain.h"
#include "client/base/report.h"
#include "client/base/script.h"
#include "client/mcp/setup.h"
#include "lib/text/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Takes `parameters`. */
static int ask(const struct shell_orders *orders, const char *method, json_t *parameters,
               json_t **ret_reply, struct error *err)
{
    json_auto_t *owned = must(parameters);
    struct link *link = NULL;
    int r = link_connect(orders->broker->endpoint, &link, err);

    if (r == 0)
        r = link_call(link, method, owned, ret_reply, err);
    link_free(link);
    return r;
}

int shell_orders_open(struct shell_orders *orders, struct error *err)
{
    json_t *request = mcp_broker_request(orders->broker, 0, &orders->notice);
    json_auto_t *reply = NULL;

    mcp_set_limit(request, LIMIT_TIMEOUT, LIMIT_CEILING); /* its lifetime */
    json_object_set_new(request, "idleTimeoutUsec", json_integer(orders->idle_usec));
    if (ask(orders, "OpenSession", request, &reply, err) < 0)
        return -err->code;
    free(orders->session);
    orders->session = must_strdup(mcp_receipt_text(reply, "session"));
    orders->keeper = shell_keeper_start(orders->socket, orders->session, err);
    return MIN(orders->keeper, 0);
}

/* Gives the logged receipt, or NULL. */
static json_t *record(const struct shell_orders *orders, const char *id)
{
    json_auto_t *reply = NULL;
    struct error err;

    if (ask(orders, "GetReceipt", json_pack("{ss}", "id", id), &reply, &err) < 0)
        return NULL;

    json_t *receipt = json_object_get(reply, "receipt");
    int r = mcp_receipt_write(orders->broker->receipt_fd, receipt);
    if (r < 0)
        complain("cannot write a receipt: %s", strerror(-r));
    if (orders->stats)
        report_stats(receipt, stderr);
    return json_incref(receipt);
}

/* The parser has recorded the other commands' receipts. Gives the session's, or NULL. */
static json_t *end_session(struct shell_orders *orders)
{
    json_auto_t *reply = NULL;
    struct error err;

    if (ask(orders, "CloseSession", json_pack("{ss}", "session", orders->session), &reply, &err) <
            0 &&
        err.kind != ERROR_NO_SESSION)
        complain("cannot close the session %s: %s", orders->session, err.message);
    fd_close(&orders->keeper);
    STRV_FOREACH (job, &orders->jobs)
        json_decref(record(orders, *job));
    strv_done(&orders->jobs);
    return record(orders, orders->session);
}

void shell_orders_close(struct shell_orders *orders)
{
    json_auto_t *receipt = orders->session ? end_session(orders) : NULL;

    report_warnings(receipt);
    free(orders->session);
}

/* Returns 1 if the session is still there, and not on its way out. */
static int is_open(const struct shell_orders *orders, struct error *err)
{
    const json_t *tenant = json_object_get(json_array_get(orders->broker->requests, 0), "tenant");
    json_auto_t *reply = NULL;
    const json_t *session = NULL;
    size_t i = 0;

    if (ask(orders, "ListSessions", json_pack("{sO*}", "tenant", tenant), &reply, err) < 0)
        return -err->code;
    json_array_foreach (json_object_get(reply, "sessions"), i, session)
        if (str_equal(mcp_receipt_text(session, "id"), orders->session))
            return !str_equal(mcp_receipt_text(session, "state"), "closing");
    return 0;
}

/* The call that found the session gone is not repeated: it was meant for another folder. */
static int renew(struct shell_orders *orders, struct error *err)
{
    int r = is_open(orders, err);
    json_auto_t *receipt = r == 0 && orders->keeper >= 0 ? end_session(orders) : NULL;

    if (r < 0 || (r == 0 && shell_orders_open(orders, err) < 0))
        return error_set(err, err->code, "the session has ended, and no new one opens: %s",
                         err->message);
    return error_set(err, ESRCH,
                     "the session has ended. %s%sLater calls run in a new one, without the old "
                     "one's current folder, variables, jobs, /tmp and HOME.",
                     mcp_receipt_text(receipt, "message"), receipt ? " " : "");
}

static int compose_run(struct shell_orders *orders, const char *id, bool job, const char *timeout,
                       const char *command, json_t *request, struct error *err)
{
    int64_t usec = *timeout ? strtoll(timeout, NULL, 10) : orders->timeout_usec;

    if (script_set(request, command, err) < 0)
        return -err->code;
    json_object_set_new(request, "id", json_string(id));
    json_object_set_new(request, "detach", json_boolean(job));
    if (*timeout || !job)
        json_object_set_new(request, "limits", json_pack("{sI}", "timeoutUsec", (json_int_t)usec));
    if (job)
        strv_add(&orders->jobs, id);
    *err = orders->notice;
    return 0;
}

int shell_orders_compose(void *data, const char *id, size_t order, struct span text,
                         struct mcp_question *ret_question, struct error *err)
{
    static const char *const methods[] = {
        [SHELL_RUN] = "Run",         [SHELL_START_JOB] = "Run", [SHELL_JOB_OUTPUT] = "Attach",
        [SHELL_STOP_JOB] = "Cancel", [SHELL_READ] = "ReadFile", [SHELL_WRITE] = "WriteFile",
        [SHELL_LIST] = "ListFiles",
    };
    struct shell_orders *orders = data;
    const char *subject = text.data;
    size_t skipped = strnlen(subject, text.size) + 1;

    if (order == SHELL_RENEW)
        return renew(orders, err);
    if (order >= ARRAY_LEN(methods) || skipped > text.size)
        return error_set(err, EINVAL, "no such order");

    struct span body = { text.data + skipped, text.size - skipped };
    bool of_job = order == SHELL_JOB_OUTPUT || order == SHELL_STOP_JOB;
    if (of_job && !strv_contains(&orders->jobs, subject))
        return error_set(err, ESRCH, "no job of this session has that id");

    json_t *parameters = must(of_job ? json_pack("{ss}", "id", subject)
                                     : json_pack("{ss}", "session", orders->session));
    *ret_question = (struct mcp_question){ methods[order], parameters, order == SHELL_JOB_OUTPUT };
    if (order == SHELL_RUN || order == SHELL_START_JOB)
        return compose_run(orders, id, order == SHELL_START_JOB, subject, body.data, parameters,
                           err);
    if (order == SHELL_JOB_OUTPUT)
        json_object_set_new(parameters, "follow", json_false());
    if (order == SHELL_WRITE) {
        AUTO_FREE char *base64 = base64_encode(body.data, body.size);
        json_object_set_new(parameters, "base64", json_string_nocheck(base64));
    }
    if (!of_job && json_object_set_new(parameters, "path", json_string(subject)) < 0)
        return error_set(err, EINVAL, "the path is not UTF-8");
    return 0;
}
