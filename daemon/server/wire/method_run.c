/* Run: subscribes a connection to the command that it asks for. */

#include "daemon/server/commands/command.h"
#include "daemon/server/wire/methods.h"

static void on_started(void *connection, const char *id)
{
    connection_continue(connection, must(json_pack("{sb ss}", "started", true, "id", id)));
}

static bool on_output(void *connection, const char *name, const void *bytes, size_t size)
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
    struct subscriber subscriber = { .started = call->more ? on_started : NULL,
                                     .output = call->more ? on_output : NULL,
                                     .ended = on_ended,
                                     .refused = on_refused,
                                     .data = connection };
    struct command *command = NULL;

    if (command_submit(connection_caller(connection), call->parameters, passed, subscriber,
                       &command, err) < 0)
        return -err->code;
    connection_charge_to(connection, command->result.permit->tenant);
    connection_watch(connection, (struct connection_watch){ on_hang_up, on_drained, command });
    return 0;
}
