/* Puts `tooljail mcp` in front of an entry's command, and takes it away again. */
#pragma once

#include "client/wrap/file.h"

/* With this label, an entry is one that `wrap` has made. */
#define WRAPPED_LABEL "wrapped="
#define MOVED_PREFIX "TOOLJAIL_WRAPPED_"

/* `entry` has a string as "command", and a list or nothing as "args". `options` starts with the
 * label. The variables in `moved` get another name in "env". */
void entry_wrap(struct settings *settings, const struct node *entry, const char *program,
                const struct strv *options, const struct strv *moved);

/* False if `wrap` has not made it. */
bool entry_unwrap(struct settings *settings, const struct node *entry);
