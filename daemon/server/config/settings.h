/* All that the operator's files say, loaded as one: a bad file leaves the old settings whole.
 *
 * A loader reads the files and packs the result. The server, which may open none of them, unpacks
 * it; so does the server that replaces it, whatever the files say by then. */
#pragma once

#include "daemon/server/config/view_watch.h"
#include "daemon/server/seccomp/filter.h"
#include "lib/policy/config.h"
#include "lib/policy/policy.h"

struct settings {
    unsigned references;
    struct config *config;
    struct policy_set policies;
    struct filter_set filters;
    struct strv view;       /* paths and globs that every jail may read */
    struct strv view_paths; /* what those were on the host when the base view was built */
    struct view_watch watch;
    struct strv own_files;    /* programs, configuration and policies: no call may change them */
    struct strv state_dirs;   /* this supervisor's and the service's: no call may see them */
    struct strv hidden_files; /* the configuration, if it holds a password */
    struct strv certificates; /* those of "trustedCertificates", each in base64 */
};

/* A reload replaces them; a call keeps those that it began with. */
extern struct settings *current_settings;

struct settings *settings_new(void);
struct settings *settings_ref(struct settings *settings);
void settings_unref(struct settings *settings); /* accepts NULL */

int settings_pack(const struct settings *settings, struct error *err); /* returns a sealed memfd */
int settings_unpack(int fd, struct settings **ret_settings, struct error *err);
