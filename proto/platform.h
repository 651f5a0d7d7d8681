/* What kind of host this is. The monitor decides it once, at its start, and tells the loader and
 * the server; no other code asks how the supervisor was started. A worker has only `is_rootless`.
 */
#pragma once

#include "lib/base/util.h"

#include <limits.h>

#define CONTROLLER_COUNT 4
extern const char *const controller_names[CONTROLLER_COUNT];

struct platform {
    struct traits {
        bool has_unit;  /* systemd has given it a cgroup and a state folder, and has the journal */
        bool is_strict; /* weaker limits and a call as uid 0 need the operator's consent */
        bool has_one_user; /* it serves the command that started it, and shares its stderr */
        bool is_lasting;   /* it keeps a log and spare workers, and follows changes of the view */
        bool is_contained; /* other containers share the host, and their root is not its operator */
    } traits;

    bool
        is_rootless; /* it runs as an ordinary user, serves that user alone, and has no other uid */
    bool has_no_cgroup;    /* only if it is rootless: each jail's pid 1 stands in, see meter.h */
    uint32_t controllers;  /* a bit for each of controller_names that the calls' cgroups have */
    uint64_t tick_usec;    /* how often the server has to be heard from */
    uint32_t idle_seconds; /* with nothing to do for so long, it ends; 0: never */
    char max_running[32];  /* as it was written; overrides the configuration unless "" */

    bool has_stages; /* their folder was there when the server started */
    bool config_optional;
    char config_path[PATH_MAX];
    char prefix[PATH_MAX];            /* of the installation, with a slash at its end */
    char socket_path[PATH_MAX];       /* without links; "" for a socket that has none */
    char state_dir[PATH_MAX];         /* "" without a log */
    char default_state_dir[PATH_MAX]; /* root's, or the user's own */
    char home_state_dir[PATH_MAX];    /* the same, were XDG_STATE_HOME not set */
};

extern struct platform platform;

/* Takes a controller or one of its files: "memory", or "memory.max". */
bool platform_has(const char *controller);

/* Lets the children of a cgroup use the platform's controllers, or no longer. */
int platform_switch_controllers(int cgroup_fd, bool on);
