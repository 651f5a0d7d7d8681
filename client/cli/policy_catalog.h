/* The installed policies, as a supervisor has them or, without one, as the local folders do. */
#pragma once

#include "lib/policy/policy.h"

struct catalog {
    struct policy_set policies;
    struct strv syscall_lists;
};

/* `socket` is --socket or NULL. A supervisor that is named must answer. catalog_done is needed in
 * either case. */
int catalog_load(const char *socket, struct catalog *catalog, struct error *err);
void catalog_done(struct catalog *catalog);

/* An installed policy or a file, checked as Run would. If *ret_owned is set, the caller frees it.
 */
const struct policy *catalog_find(const struct catalog *catalog, const char *name_or_file,
                                  struct policy **ret_owned, struct error *err);
