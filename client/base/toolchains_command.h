/* What a command's words say of the programs that it will run. An empty one may run any. */
#pragma once

#include <stdbool.h>

/* Whether it starts no other program. Looks into `sh -c SCRIPT`, if that is one simple command. */
bool command_is_plain(char *const *command);

bool command_mentions(char *const *command, const char *name);
