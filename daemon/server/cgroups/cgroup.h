/* The files of one cgroup: its limits and its counters. A file whose controller the platform lacks
 * reads as -1 and is not written, so that no other code has to ask. */
#pragma once

#include "lib/policy/limits.h"

/* Makes the cgroup, or takes one that is there, and returns its folder. */
int cgroup_make(int parent_fd, const char *name, struct error *err);

/* Sets the limits that a cgroup holds. An unset ".max" is lifted. */
int cgroup_set_limits(int dir_fd, const struct limits *limits, struct error *err);
bool cgroup_limits_equal(const struct limits *a, const struct limits *b); /* in those */

/* -1 for what the tree does not count. */
struct counters {
    int64_t cpu_usec, user_usec, system_usec, throttled_usec;
    int64_t memory_peak_bytes, page_cache_bytes, own_ooms, oom_kills;
    int64_t tasks_peak, refused_forks;
    int64_t read_bytes, written_bytes;
};

void cgroup_read_counters(int dir_fd, struct counters *ret_counters);

/* With a NULL `key`, the whole file is the number. */
int64_t cgroup_read_number(int dir_fd, const char *file, const char *key);
int cgroup_write(int dir_fd, const char *file, const char *text);
