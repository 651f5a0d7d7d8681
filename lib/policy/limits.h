/* What one call may use. One table describes the limits for the wire, for files and for flags. */
#pragma once

#include "lib/text/units.h"

enum limit {
    LIMIT_MEMORY,      /* memoryBytes, "memory" */
    LIMIT_MEMORY_HIGH, /* memoryHighBytes, "memoryHigh" */
    LIMIT_TASKS,       /* tasks, "tasks" */
    LIMIT_CPU,         /* cpuPercent, "cpu" */
    LIMIT_CPU_WEIGHT,  /* cpuWeight, "cpuWeight" */
    LIMIT_CPU_TIME,    /* cpuTimeUsec, "cpuTime" */
    LIMIT_TIMEOUT,     /* timeoutUsec, "timeout" */
    LIMIT_GRACE,       /* graceUsec, "grace" */
    LIMIT_OUTPUT,      /* outputBytes, "output" */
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
    int64_t least, most; /* what the kernel and the supervisor can hold */
};

extern const struct limit_info limit_infos[LIMIT_COUNT];

/* Both fail with EINVAL and a message that names the limit and its range. */
int limit_check(enum limit limit, int64_t value, struct error *err);
int limit_parse(enum limit limit, const char *text, int64_t *ret_value, struct error *err);
