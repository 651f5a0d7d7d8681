/* Gives a command's receipt its hints, once the log and the journal have had it without them. */
#pragma once

#include "daemon/server/commands/command.h"

void command_add_hints(struct command *command);
