/* A script that starts in the folder and with the exported variables that the session's earlier
 * scripts have left. The libraries' `sh` sends the same, so they all share that state. */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>

#define SCRIPT_MAX (127 * KIB)

/* Sets the `argv` of a Run in a session, and adds to its `env`. The variables that it has by then,
 * and its `cwd`, win over what is kept. */
int script_set(json_t *request, const char *script, struct error *err);

/* After that: shares the state only with scripts that have the same `name`, of letters and digits.
 */
void script_keep_apart(json_t *request, const char *name);
