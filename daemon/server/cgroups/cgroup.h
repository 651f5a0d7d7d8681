/* The files of one cgroup: its limits and its counters. */
#pragma once

#include "lib/policy/limits.h"

/* Makes the cgroup, or takes an empty one that is there, and returns its folder. */
int cgroup_make(int parent_fd, const char *name, struct error *err);

/* Sets what the tree has a controller for. An unset limit is lifted. */
int cgroup_set_limits(int dir_fd, const struct limits *limits, struct error *err);

/* -1 for what the tree does not count. */
struct counters {
    int64_t cpu_usec, user_usec, system_usec, throttled_usec;
    int64_t memory_peak_bytes, page_cache_bytes, own_ooms, oom_kills;
    int64_t tasks_peak, refused_forks;
    int64_t read_bytes, written_bytes;
};

void cgroup_read_counters(int dir_fd, struct counters *ret_counters);
int64_t cgroup_read_number(int dir_fd, const char *file,
                           const char *key); /* NULL: the whole file */
