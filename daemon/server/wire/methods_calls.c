/* The methods that reach calls, running or logged. A caller has only its own; root has all. */

#include "daemon/server/admission/permit.h"
#include "daemon/server/commands/place.h"
#include "daemon/server/commands/table.h"
#include "daemon/server/wire/methods.h"
#include "lib/text/text.h"
#include "proto/varlink/fields.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>

static uid_t uid_of(const struct connection *connection)
{
    return connection_caller(connection)->identity.uid;
}

int owner_named(struct connection *connection, const json_t *parameters, uid_t *ret_uid,
                struct error *err)
{
    uid_t self = uid_of(connection);
    int64_t named = self;

    if (json_is_integer(json_object_get(parameters, "callerUid")) &&
        field_int(parameters, "callerUid", 0, UINT32_MAX - 1, &named, err) < 0)
        return -EINVAL;
    if (named != self && self != 0)
        return error_set(err, EPERM, "only root may name another caller's calls");
    *ret_uid = (uid_t)named;
    return 0;
}

static struct command *command_named(struct connection *connection, const json_t *parameters,
                                     struct error *err)
{
    const char *id = field_string(parameters, "id", "");
    uid_t uid = 0;

    if (owner_named(connection, parameters, &uid, err) < 0)
        return NULL;
    struct command *command = commands_find(uid, id);
    if (!command && uid == 0) /* root's own, in another's session */
        TAILQ_FOREACH (command, &commands, link)
            if (command->is_roots_visit && str_equal(command->name.id, id))
                break;
    if (!command)
        error_set(err, ESRCH, "no call with the id \"%.128s\" is under way", id);
    return command;
}

static struct command *started_command(struct connection *connection, const json_t *parameters,
                                       struct error *err)
{
    struct command *command = command_named(connection, parameters, err);

    if (command && command->result.started_usec == 0)
        error_set(err, EAGAIN, "the call \"%s\" has not started yet", command->name.id);
    else if (command && command->job && command->job->is_unheard)
        error_set(err, EAGAIN, "the call \"%s\" is being taken over from an earlier server",
                  command->name.id);
    else if (command && command->state >= COMMAND_CLOSING)
        error_set(err, ESRCH, "the call \"%s\" has ended", command->name.id);
    else
        return command;
    return NULL;
}

static void on_fed(void *connection, bool open)
{
    connection_reply(connection, must(json_pack("{sb}", "open", open)));
}

int method_input(struct connection *connection, json_t *parameters, struct error *err)
{
    struct command *command = started_command(connection, parameters, err);
    char *data;
    size_t size;

    if (!command)
        return -err->code;
    struct input *input = &command->streams.in;
    if (!command->streams.takes_input)
        return error_set(err, EINVAL, "the call's stdin is not a stream");
    if (input->feeder.fed)
        return error_set(err, EAGAIN, "an earlier Input to the call is still waiting");
    if (varlink_get_bytes(parameters, "send it in parts", &data, &size, err) < 0)
        return -EINVAL;
    input_offer(input, data, size, json_is_true(json_object_get(parameters, "close")),
                (struct feeder){ on_fed, connection });
    input_push(input);
    return 0;
}

int method_resize(struct connection *connection, json_t *parameters, struct error *err)
{
    struct command *command = started_command(connection, parameters, err);
    int64_t rows = 0, columns = 0;

    if (!command || field_int(parameters, "rows", 1, UINT16_MAX, &rows, err) < 0 ||
        field_int(parameters, "columns", 1, UINT16_MAX, &columns, err) < 0)
        return -err->code;
    struct winsize size = { .ws_row = (unsigned short)rows, .ws_col = (unsigned short)columns };
    if (!command->streams.terminal || ioctl(command->streams.out.fd, TIOCSWINSZ, &size) < 0)
        return error_set(err, EINVAL, "the call has no terminal");
    connection_reply(connection, must(json_object()));
    return 0;
}

int method_signal(struct connection *connection, json_t *parameters, struct error *err)
{
    int64_t number = 0;

    if (field_int(parameters, "signal", 1, NSIG - 1, &number, err) < 0)
        return -EINVAL;
    struct command *command = started_command(connection, parameters, err);
    if (!command)
        return -err->code;
    int r = place_signal(command, (int)number);
    if (r < 0)
        return error_set(err, r == -EAGAIN ? EAGAIN : ESRCH, "signal the call: %s",
                         strerrordesc_np(r == -EAGAIN ? EAGAIN : ESRCH));
    connection_reply(connection, must(json_object()));
    return 0;
}

static bool is_reason(const char *text)
{
    AUTO_FREE char *printable = strlen(text) <= CANCEL_REASON_MAX ? text_printable(text) : NULL;

    return printable && str_equal(printable, text);
}

int method_cancel(struct connection *connection, json_t *parameters, struct error *err)
{
    const char *tenant = field_string(parameters, "tenant", NULL);
    const char *reason = field_string(parameters, "reason", "");
    struct command *command;
    uid_t uid = 0;
    int canceled = 0;

    if (!is_reason(reason))
        return error_set(err, EINVAL, "\"reason\" must be at most %d bytes of printable text",
                         CANCEL_REASON_MAX);
    if (!tenant == !json_object_get(parameters, "id"))
        return error_set(err, EINVAL, "give either \"id\" or \"tenant\"");
    if (owner_named(connection, parameters, &uid, err) < 0)
        return -err->code;
    if (tenant) {
        TAILQ_FOREACH (command, &commands, link)
            if (command->name.uid == uid && str_equal(command->result.permit->tenant_name, tenant))
                canceled += command_cancel(command, uid_of(connection), reason);
    } else if ((command = command_named(connection, parameters, err))) {
        canceled = command_cancel(command, uid_of(connection), reason);
    } else {
        return -err->code;
    }
    connection_reply(connection, must(json_pack("{si}", "canceled", canceled)));
    return 0;
}

int method_update_call(struct connection *connection, json_t *parameters, struct error *err)
{
    struct command *command = command_named(connection, parameters, err);
    json_t *labels = json_object_get(parameters, "labels");

    if (!command)
        return -err->code;
    if (command->result.session)
        return error_set(err, EINVAL, "a command in a session cannot be updated");
    if (command->state > COMMAND_RUNNING)
        return error_set(err, ESRCH, "the call \"%s\" is ending", command->name.id);
    if (json_object_size(labels) > 0 && command_relabel(command, labels, err) < 0)
        return -err->code;
    if (json_is_true(json_object_get(parameters, "claim")))
        queue_claim(&command->ticket);

    struct shortage shortage = queue_shortage(&command->ticket);
    connection_reply(connection,
                     must(command->state == COMMAND_QUEUED && shortage.owner
                              ? json_pack("{s{ss sI}}", "waitsFor", "budget", shortage.owner,
                                          "running", (json_int_t)shortage.running)
                              : json_object()));
    return 0;
}

int method_list(struct connection *connection, json_t *parameters, struct error *err UNUSED)
{
    static const char *const states[] = { [COMMAND_QUEUED] = "queued",
                                          [COMMAND_LAUNCHING] = "launching",
                                          [COMMAND_RUNNING] = "running",
                                          [COMMAND_STOPPING] = "stopping" };
    const char *tenant = field_string(parameters, "tenant", NULL);
    uid_t uid = uid_of(connection);
    json_t *list = must(json_array());
    uint64_t now = now_usec();
    struct command *command;

    TAILQ_FOREACH (command, &commands, link)
        if ((uid == 0 || command->name.uid == uid) &&
            (!tenant || str_equal(command->result.permit->tenant_name, tenant)))
            json_array_append_new(
                list, json_pack("{ss ss sI ss so ss ss sI ss*}", "id", command->name.id, "tenant",
                                command->result.permit->tenant_name, "callerUid",
                                (json_int_t)command->name.uid, "policy",
                                command->result.permit->policy->name, "labels",
                                json_deep_copy(command->labels), "command", command->result.program,
                                "state", states[MIN(command->state, COMMAND_STOPPING)], "ageUsec",
                                (json_int_t)(now - command->result.received_usec), "session",
                                command->result.session));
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

int method_get_receipt(struct connection *connection, json_t *parameters, struct error *err)
{
    const struct command *command = command_named(connection, parameters, err);

    if (command)
        return error_set(err, EAGAIN, "the call \"%s\" has not ended yet", command->name.id);
    if (err->kind != ERROR_NOT_FOUND)
        return -err->code;
    return log_writer_query(receipt_log_get, uid_of(connection), parameters, on_log_answer,
                            connection, err);
}

int method_read_receipts(struct connection *connection, json_t *parameters, struct error *err)
{
    return log_writer_query(receipt_log_read, uid_of(connection), parameters, on_log_answer,
                            connection, err);
}

int method_get_usage(struct connection *connection, json_t *parameters, struct error *err)
{
    return log_writer_query(receipt_log_usage, uid_of(connection), parameters, on_log_answer,
                            connection, err);
}

int method_get_metrics(struct connection *connection, json_t *parameters UNUSED,
                       struct error *err UNUSED)
{
    uid_t uid = permit_is_for_metrics(connection_caller(connection)) ? 0 : uid_of(connection);
    const struct account *own = uid == 0 ? account_host() : connection_caller(connection)->account;
    struct metrics_gauges gauges = { .running = (size_t)own->running,
                                     .queued = (size_t)own->queued,
                                     .sessions = (size_t)own->sessions,
                                     .connections =
                                         uid == 0 ? connection_count() : own->connections };

    pool_count(&gauges);
    AUTO_FREE char *text = metrics_render(server_metrics(), uid, &gauges);
    connection_reply(connection, must(json_pack("{ss}", "text", text)));
    return 0;
}
