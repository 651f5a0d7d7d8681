/* Has a loader read the operator's files, and a worker build the base view from the result. The
 * monitor parses neither file, and takes no setting from the server.
 *
 *   idle -> loading -> building -> offered (to the server) -> idle
 *
 * If any part fails, the settings in force stay whole. */
#pragma once

#include "lib/base/strv.h"
#include "proto/loader.h"

struct settings {
    struct monitor_settings own;
    int server_fd;           /* a sealed memfd, which the monitor does not read */
    int view_fd, network_fd; /* the namespaces that every worker starts from */
    struct strv worker_argv; /* it ends with the view's paths, which each rootless worker needs */
};

/* --check. Returns the loader's exit status. */
int settings_check(struct error *err);

/* Loads the first settings, and waits for them. After a renewal that is a LOAD_RELOAD. */
int settings_init(enum load_type type, struct error *err);
const struct settings *settings_current(void);
int settings_view_watch_fd(void); /* -1 if the view is not followed */

/* Begins with LOAD_RELOAD or LOAD_VIEW, now or after the load that is under way. */
void settings_load(enum load_type type);

/* The descriptor to wait for, or -1; and what to do when it is readable. That returns true if new
 * settings are now on offer. */
int settings_wait_fd(void);
bool settings_advance(void);

const struct settings *settings_offered(void); /* or NULL */

/* Puts the offered settings in force, or drops them. */
void settings_take(bool take);

const char *settings_last_fault(void); /* of the last reload, or "" */
