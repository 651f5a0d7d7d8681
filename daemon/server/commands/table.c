#include "daemon/server/commands/table.h"

#include <search.h>
#include <string.h>

struct command_list commands = TAILQ_HEAD_INITIALIZER(commands);
bool commands_are_refused;
static void *by_name;

static int compare(const void *a, const void *b)
{
    const struct command_name *first = a, *second = b;

    if (first->uid != second->uid)
        return first->uid < second->uid ? -1 : 1;
    return strcmp(first->id, second->id);
}

void commands_add(struct command *command)
{
    must(tsearch(&command->name, &by_name, compare));
    TAILQ_INSERT_TAIL(&commands, command, link);
}

void commands_remove(struct command *command)
{
    tdelete(&command->name, &by_name, compare);
    TAILQ_REMOVE(&commands, command, link);
}

struct command *commands_find(uid_t uid, const char *id)
{
    struct command **node = tfind(&(struct command_name){ uid, id }, &by_name, compare);

    return node ? *node : NULL;
}
