/* What a stage or a cache changes in `why`'s answer, which is read off a plan without them. */
#pragma once

#include "client/cli/why.h"
#include "worker/paths/mount_plan.h"

struct layer_query {
    const json_t *request, *explained;
    const struct mount_plan *plan;
    const struct place *place; /* that holds `path`, and is not hidden */
    const char *path;          /* without links; it need not exist */
};

/* Returns whether a layer takes what is written at the path. If so, it sets `layer`, `held` and
 * `reason`, and may set `change`, `in_jail` and the rule. */
bool why_layer(const struct layer_query *query, struct answer *answer);

/* The host's path of `path` in the jail's HOME, if a cache is shown there; otherwise NULL. */
char *why_cache_on_host(const json_t *request, const char *path);
