/* The methods that reach calls, running or logged. A caller has only its own; root has all. */

#include "daemon/server/base/loop.h"
#include "daemon/server/commands/command.h"
#include "daemon/server/log/receipt_log.h"
#include "daemon/server/wire/methods.h"
#include "proto/varlink/fields.h"

#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>

static int owner_named(struct connection *connection, const json_t *parameters, uid_t *ret_uid,
                       struct error *err)
{
    uid_t self = connection_peer(connection)->uid;
    int64_t named = self;

    if (field_int(parameters, "callerUid", 0, UINT32_MAX - 1, &named, err) < 0)
        return -EINVAL;
    if (named != self && self != 0)
        return error_set(err, EPERM, "only root may name another caller's calls");
    *ret_uid = (uid_t)named;
    return 0;
}

static struct call *call_named(struct connection *connection, const json_t *parameters,
                               struct error *err)
{
    const char *id = field_string(parameters, "id", "");
    uid_t uid = 0;

    if (owner_named(connection, parameters, &uid, err) < 0)
        return NULL;
    struct call *call = call_find(uid, id);
    if (!call)
        error_set(err, ESRCH, "no call with the id \"%.128s\" is under way", id);
    return call;
}

static struct call *started_call(struct connection *connection, const json_t *parameters,
                                 struct error *err)
{
    struct call *call = call_named(connection, parameters, err);

    if (call && call->started_usec == 0)
        error_set(err, EAGAIN, "the call \"%s\" has not started yet", call->id);
    else if (call && !call->jail)
        error_set(err, ESRCH, "the call \"%s\" has ended", call->id);
    else
        return call;
    return NULL;
}

int method_input(struct connection *connection, json_t *parameters, struct error *err)
{
    struct call *call = started_call(connection, parameters, err);
    char *data;
    size_t size;

    if (!call)
        return -err->code;
    struct input *input = &call->streams.in;
    if (!call->streams.takes_input)
        return error_set(err, EINVAL, "the call's stdin is not a stream");
    if (input->feeder)
        return error_set(err, EAGAIN, "an earlier Input to the call is still waiting");
    if (varlink_get_bytes(parameters, &data, &size, err) < 0)
        return -EINVAL;
    input_offer(input, data, size, json_is_true(json_object_get(parameters, "close")), connection);
    input_push(input);
    return 0;
}

int method_resize(struct connection *connection, json_t *parameters, struct error *err)
{
    struct call *call = started_call(connection, parameters, err);
    int64_t rows = 0, columns = 0;

    if (!call || field_int(parameters, "rows", 1, UINT16_MAX, &rows, err) < 0 ||
        field_int(parameters, "columns", 1, UINT16_MAX, &columns, err) < 0)
        return -err->code;
    struct winsize size = { .ws_row = (unsigned short)rows, .ws_col = (unsigned short)columns };
    if (!call->streams.terminal || ioctl(call->streams.out.fd, TIOCSWINSZ, &size) < 0)
        return error_set(err, EINVAL, "the call has no terminal");
    connection_reply(connection, must(json_object()));
    return 0;
}

int method_signal(struct connection *connection, json_t *parameters, struct error *err)
{
    int64_t number = 0;

    if (field_int(parameters, "signal", 1, NSIG - 1, &number, err) < 0)
        return -EINVAL;
    struct call *call = started_call(connection, parameters, err);
    if (!call)
        return -err->code;
    int r = message_send(call->jail->control_fd, MESSAGE_SIGNAL, &(int){ (int)number }, sizeof(int),
                         NULL, 0);
    if (r < 0)
        return error_system(err, r == -EAGAIN ? EAGAIN : ESRCH, "signal the call");
    connection_reply(connection, must(json_object()));
    return 0;
}

int method_cancel(struct connection *connection, json_t *parameters, struct error *err)
{
    const char *tenant = field_string(parameters, "tenant", NULL);
    struct call *call;
    uid_t uid = 0;
    int canceled = 0;

    if (!tenant == !json_object_get(parameters, "id"))
        return error_set(err, EINVAL, "give either \"id\" or \"tenant\"");
    if (owner_named(connection, parameters, &uid, err) < 0)
        return -err->code;
    if (tenant) {
        TAILQ_FOREACH (call, &calls, link)
            if (call->uid == uid && str_equal(call->tenant, tenant))
                canceled += call_cancel(call, connection_peer(connection)->uid);
    } else if ((call = call_named(connection, parameters, err))) {
        canceled = call_cancel(call, connection_peer(connection)->uid);
    } else {
        return -err->code;
    }
    connection_reply(connection, must(json_pack("{si}", "canceled", canceled)));
    return 0;
}

int method_list(struct connection *connection, json_t *parameters, struct error *err UNUSED)
{
    static const char *const states[] = { [CALL_QUEUED] = "queued",
                                          [CALL_LAUNCHING] = "launching",
                                          [CALL_RUNNING] = "running",
                                          [CALL_STOPPING] = "stopping" };
    const char *tenant = field_string(parameters, "tenant", NULL);
    uid_t uid = connection_peer(connection)->uid;
    json_t *list = must(json_array());
    uint64_t now = now_usec();
    struct call *call;

    TAILQ_FOREACH (call, &calls, link)
        if ((uid == 0 || call->uid == uid) && (!tenant || str_equal(call->tenant, tenant)))
            json_array_append_new(
                list, json_pack("{ss ss sI ss sO sO ss sI}", "id", call->id, "tenant", call->tenant,
                                "callerUid", (json_int_t)call->uid, "policy",
                                call->permit.policy->name, "labels", call->labels, "command",
                                call->program, "state", states[MIN(call->state, CALL_STOPPING)],
                                "ageUsec", (json_int_t)(now - call->received_usec)));
    connection_reply(connection, must(json_pack("{so}", "calls", list)));
    return 0;
}

static void on_log_answer(void *connection, json_t *reply, const struct error *err)
{
    if (reply)
        connection_reply(connection, reply);
    else
        connection_fail(connection, err);
}

static int need_log(struct error *err)
{
    return supervisor.log ? 0
                          : error_set(err, EINVAL, "an embedded supervisor keeps no receipt log");
}

int method_get_receipt(struct connection *connection, json_t *parameters, struct error *err)
{
    const struct call *call = call_named(connection, parameters, err);

    if (call)
        return error_set(err, EAGAIN, "the call \"%s\" has not ended yet", call->id);
    if (err->code != ESRCH || need_log(err) < 0)
        return -err->code;
    receipt_log_get(supervisor.log, connection_peer(connection)->uid, parameters, on_log_answer,
                    connection);
    return 0;
}

int method_read_receipts(struct connection *connection, json_t *parameters, struct error *err)
{
    if (need_log(err) < 0)
        return -err->code;
    receipt_log_read(supervisor.log, connection_peer(connection)->uid, parameters, on_log_answer,
                     connection);
    return 0;
}

int method_get_metrics(struct connection *connection, json_t *parameters UNUSED,
                       struct error *err UNUSED)
{
    uid_t uid = connection_peer(connection)->uid;
    const struct account *own = uid == 0 ? account_host() : connection_caller(connection);
    struct metrics_gauges gauges = { .running = (size_t)own->running,
                                     .queued = (size_t)own->queued,
                                     .connections =
                                         uid == 0 ? connection_count() : own->connections };

    pool_count(&gauges);
    AUTO_FREE char *text = metrics_render(supervisor.metrics, uid, &gauges);
    connection_reply(connection, must(json_pack("{ss}", "text", text)));
    return 0;
}
