/* The commands that are under way, oldest first. */
#pragma once

#include "daemon/server/commands/command.h"

TAILQ_HEAD(command_list, command);
extern struct command_list commands;
extern bool commands_are_refused; /* the server is stopping */

void commands_add(struct command *command);
void commands_remove(struct command *command);
struct command *commands_find(uid_t uid, const char *id);
