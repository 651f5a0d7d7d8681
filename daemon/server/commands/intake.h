/* A command's first and last moments: made from a request, and taken apart. */
#pragma once

#include "daemon/server/commands/command.h"

/* Checks the request and fills `command` in. command_free is needed in either case. */
int command_intake(struct command *command, struct caller *caller, json_t *parameters,
                   struct passed_fds *passed, struct output_watch watch, struct error *err);

/* For one that waits: replaces all that the old settings decided, or gives the refusal. */
int command_intake_again(struct command *command, struct error *err);
void command_free(struct command *command);
