#include "proto/command_spec.h"

#include <errno.h>
#include <stdlib.h>

void command_spec_done(struct command_spec *command)
{
    strv_done(&command->argv);
    strv_done(&command->env);
    free(command->cwd);
    *command = (struct command_spec){ 0 };
}

void command_spec_pack(const struct command_spec *command, struct pack *pack)
{
    pack_bytes(pack, &command->n, sizeof(command->n));
    pack_strv(pack, &command->argv);
    pack_strv(pack, &command->env);
    pack_string(pack, command->cwd);
}

int command_spec_unpack(const void *data, size_t size, struct command_spec *command,
                        struct error *err)
{
    struct unpack from = { .at = data, .left = size };

    *command = (struct command_spec){ 0 };
    unpack_bytes(&from, &command->n, sizeof(command->n));
    unpack_strv(&from, &command->argv);
    unpack_strv(&from, &command->env);
    command->cwd = must_strdup(unpack_string(&from));
    if (from.bad || from.left > 0 || command->argv.count == 0)
        return error_set(err, EBADMSG, "the command is malformed");
    return 0;
}
