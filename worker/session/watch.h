/* A session's watchdog, where its cgroup has no controller for memory or tasks. It holds each job
 * to its own limits. If all together are above the session's, it ends the one that has most.
 * It also watches the disk, whose limit is the session's alone. */
#pragma once

#include "worker/base/jail.h"
#include "worker/init/watchdog.h"

struct session_watch {
    const struct jail *jail;
    struct exit_report *report; /* the session's */
    struct pace pace;           /* the earlier of these two: */
    struct pace memory_pace, disk_pace;
    bool was_over;
    uint64_t reaped_bytes; /* written by those that were reaped up to the last turn or exit */
};

struct job;

void watch_note_start(struct session_watch *watch);
void watch_check(struct session_watch *watch);

/* The last look, after a job's main process has been reaped. */
void watch_note_exit(struct session_watch *watch, struct job *job);
