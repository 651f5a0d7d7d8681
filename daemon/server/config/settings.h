/* All that the operator's files say, loaded as one: a bad file leaves the old settings whole. */
#pragma once

#include "daemon/server/seccomp/filter.h"
#include "lib/policy/config.h"
#include "lib/policy/policy.h"

struct settings {
    unsigned references;
    struct config *config;
    struct policy_set policies;
    struct filter_set filters;
    struct strv view;  /* paths and globs that every jail may read */
    struct strv files; /* the configuration and the policies: no call may change them */
};

/* With `optional`, a missing configuration gives the defaults. Touches no shared state. */
int settings_load(const char *config_path, bool optional, struct settings **ret_settings,
                  struct error *err);
struct settings *settings_ref(struct settings *settings);
void settings_unref(struct settings *settings); /* accepts NULL */

/* The view as it is on the host now. */
void settings_expand_view(const struct settings *settings, struct strv *paths);
