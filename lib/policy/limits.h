/* What one call may use. One table describes the limits for the wire, files, flags and cgroups.
 * tests/unit/lib/policy/test_limit_copies.c checks schemas, clients and manuals against it. */
#pragma once

#include "lib/text/units.h"

enum limit {
    LIMIT_MEMORY,
    LIMIT_MEMORY_HIGH,
    LIMIT_TASKS,
    LIMIT_CPU,
    LIMIT_CPU_WEIGHT,
    LIMIT_CPU_TIME,
    LIMIT_TIMEOUT,
    LIMIT_GRACE,
    LIMIT_OUTPUT,
    LIMIT_DISK,
    LIMIT_COUNT,
};

#define LIMIT_UNSET 0
#define LIMIT_CEILING (-1) /* "max": the most that the caller's ceiling allows */

struct limits {
    int64_t value[LIMIT_COUNT];
};

struct limit_info {
    const char *wire_name;
    const char *key; /* in policies and configuration */
    enum unit unit;
    int64_t least, most;     /* what the kernel and the supervisor can hold */
    int64_t default_value;   /* where no policy gives one; LIMIT_UNSET: not limited */
    int64_t default_ceiling; /* where the configuration gives none; LIMIT_UNSET: no maximum */
    const char *flag;        /* of `tooljail run`, without the dashes; or NULL */
    const char *help;        /* the value that --help shows after the flag */
    const char *controller;  /* "memory", "pids" or "cpu"; NULL if no cgroup holds the limit */
    const char *cgroup_file; /* NULL likewise */
    int64_t cgroup_scale;    /* the value is multiplied by this when it is written there */
};

extern const struct limit_info limit_infos[LIMIT_COUNT];

/* Both fail with EINVAL and a message that names the limit and its range. */
int limit_check(enum limit limit, int64_t value, struct error *err);
int limit_parse(enum limit limit, const char *text, int64_t *ret_value, struct error *err);
