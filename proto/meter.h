/* A jail that has no cgroup. Its pid 1 stands in for one: it counts, kills and freezes as the
 * server orders. This is spoken over the control socket, beside worker.h and job.h. */
#pragma once

#include "lib/base/util.h"

#define WHOLE_JAIL 0 /* in place of a job's number */

enum meter_message_type {
    /* From the server. Each has a job's number, as a uint64_t. */
    METER_KILL = 50,
    METER_READ, /* pid 1 is to count anew, and to send the reading even if it is the same */
    METER_FREEZE,
    METER_THAW,
    /* To the server, also unasked. The last of a command comes before the news of its end. */
    METER_READINGS, /* any number of struct reading */
};

struct cpu_time {
    int64_t user_usec, system_usec;
};

struct reading {
    uint64_t job;
    struct cpu_time used;
    uint64_t is_frozen;
};

/* A session's processes carry their job's number as their RLIMIT_LOCKS, which Linux hands down and
 * otherwise ignores. The caller must have no such tag itself, and the ids of `task`.
 *
 * Returns the number, WHOLE_JAIL for a task of no job, or a negative errno. */
int64_t meter_job_of(pid_t task);
