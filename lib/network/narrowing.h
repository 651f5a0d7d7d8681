/* Takes grants away from a session. Each fails with EINVAL, and may have changed `grants` by then.
 * What is named has to be there, so that a slip cannot pass for a narrowing. */
#pragma once

#include "lib/network/grants.h"

/* With its request rules, and from every secret. It must not stay reachable by a wider grant. */
int narrowing_remove_host(struct grants *grants, const char *pattern, struct error *err);
int narrowing_remove_request(struct grants *grants, const char *rule, struct error *err);
int narrowing_remove_secret(struct grants *grants, const char *name, struct error *err);

/* Once all changes are made: no host that had rules `before` may take any request now. */
int narrowing_check_lifted(const struct grants *before, const struct grants *after,
                           struct error *err);
