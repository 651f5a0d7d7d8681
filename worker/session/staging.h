/* Pid 1's dealings with a session's stagehand. It asks one thing at a time, and goes on serving
 * while the changes of a command are counted. */
#pragma once

#include "worker/session/jobs.h"

struct staging {
    const struct jail *jail;
    uint64_t counted_job; /* whose count is under way, or 0 */
    bool has_left;
};

/* For a command that has exited; its news say that a count is pending until staging_hear. */
void staging_count(struct staging *staging, struct job *job);

/* The descriptor to wait for, or -1; and what to do when it is readable. */
int staging_wait_fd(const struct staging *staging);
void staging_hear(struct staging *staging);

/* After staging_leave, no job may be forked until staging_return has succeeded. */
void staging_leave(struct staging *staging);
int staging_return(struct staging *staging, struct error *err);
void staging_end(struct staging *staging, struct stage_counts *ret_counts);
