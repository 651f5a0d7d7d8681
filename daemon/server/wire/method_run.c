/* Run: subscribes a connection to the command that it asks for. */

#include "daemon/server/commands/command.h"
#include "daemon/server/wire/methods.h"

json_t *started_reply(const char *id)
{
    return must(json_pack("{sb ss}", "started", true, "id", id));
}

static void on_started(void *connection, const char *id)
{
    connection_continue(connection, started_reply(id));
}

static void on_detached(void *connection, const char *id)
{
    connection_reply(connection, started_reply(id));
}

bool send_output(void *connection, const char *name, const void *bytes, size_t size)
{
    json_t *piece = must(json_object());

    varlink_set_bytes(piece, bytes, size);
    connection_continue(connection, must(json_pack("{so}", name, piece)));
    return !connection_congested(connection);
}

static void on_ended(void *connection, json_t *receipt, size_t output_bytes)
{
    connection_expect(connection, output_bytes);
    connection_reply(connection, receipt);
}

static void on_refused(void *connection, const struct error *err)
{
    connection_fail(connection, err);
}

static void on_hang_up(void *command)
{
    command_abandon(command);
}

static void on_drained(void *command)
{
    command_resume(command);
}

int method_run(struct connection *connection, const struct varlink_call *call,
               struct passed_fds *passed, struct error *err)
{
    bool detaches = json_is_true(json_object_get(call->parameters, "detach"));
    struct subscriber subscriber = { .started = detaches     ? on_detached
                                                : call->more ? on_started
                                                             : NULL,
                                     .output = call->more || detaches ? send_output : NULL,
                                     .ended = on_ended,
                                     .refused = on_refused,
                                     .data = connection };
    struct command *command = NULL;
    struct session *session = NULL;

    count_refusal_of_work(connection, call->parameters);
    if (json_is_string(json_object_get(call->parameters, "session")) &&
        !(session = session_for_work(connection, call->parameters, err)))
        return -err->code;
    if (command_submit(connection_caller(connection), session, call->parameters, passed, subscriber,
                       &command, err) < 0)
        return -err->code;
    connection_charge_to(connection, command->result.permit->tenant);
    connection_watch(connection, (struct connection_watch){ on_hang_up, on_drained, command });
    return 0;
}
