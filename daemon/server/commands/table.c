#include "daemon/server/commands/table.h"

struct command_list commands = TAILQ_HEAD_INITIALIZER(commands);
bool commands_are_refused;
static void *by_name;

void commands_add(struct command *command)
{
    names_add(&by_name, &command->name);
    TAILQ_INSERT_TAIL(&commands, command, link);
}

void commands_remove(struct command *command)
{
    names_remove(&by_name, &command->name);
    TAILQ_REMOVE(&commands, command, link);
}

struct command *commands_find(uid_t uid, const char *id)
{
    return names_find(&by_name, uid, id);
}
