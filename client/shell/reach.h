/* Whether a tool could change what a path of the host means. `plan` is Explain's reply. */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>

/* Fails if `path`, which need not exist, or a link on the way to it lies in the workspace, the home
 * or a write grant. What is in the real folder `guarded`, which may be NULL, does not count. The
 * message starts with `what` and ends with `advice`. */
int reach_refuse(const json_t *plan, const char *path, const char *guarded, const char *what,
                 const char *advice, struct error *err);

/* A write grant or home at or below `folder`, borrowed; or NULL. */
const char *reach_grant_within(const json_t *plan, const char *folder);

/* Whether a rule protects that name at the top of the workspace. */
bool reach_protects(const json_t *plan, const char *workspace, const char *name);

/* Whether what tools write in the workspace gets to the host without a commit. */
bool reach_changes_workspace(const json_t *plan);
