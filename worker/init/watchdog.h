/* Holds memory and tasks where the leaf has no controller for them, and watches the disk. It runs
 * in pid 1, without privilege, and samples /proc: a burst between two looks can overshoot or be
 * missed. */
#pragma once

#include "proto/integral.h"
#include "worker/base/jail.h"

/* When to look: often while the jail uses CPU and is near a limit. */
struct pace {
    uint64_t next_usec;  /* 0: nothing to watch */
    uint64_t room_bytes; /* to the nearest limit, as of the last look */
    uint64_t pause_usec;
    int64_t cpu_usec;
    bool is_in_doubt;
};

void pace_start(struct pace *pace);
int pace_wait_msec(const struct pace *pace); /* for poll */
struct pace pace_earlier(struct pace a, struct pace b);

/* When work that began at `begin_usec` and ends now may be done again, on a twentieth of a core. */
uint64_t pace_rest_until(uint64_t begin_usec);

/* The CPU time that the jail has used, or -1. */
int64_t watchdog_cpu_usec(void);

/* Calls `take_look` if it is time to. That returns whether it needs a second look to be sure. */
void pace_check(struct pace *pace, bool (*take_look)(void *data), void *data);

struct watchdog {
    const struct jail *jail;
    struct exit_report *report; /* gets the peaks and the findings */
    struct pace pace;           /* the earlier of these two: */
    struct pace memory_pace, disk_pace;
    struct integral memory; /* gets each sample, if memory is watched */
    bool was_unwatchable;
    bool was_over;
    bool began_on_full_stage;
};

void watchdog_init(struct watchdog *watchdog, const struct jail *jail, struct exit_report *report);

/* Looks if it is time to. Returns false once the call has to be killed. */
bool watchdog_check(struct watchdog *watchdog);

/* The last look, after the main process has been reaped. `alone`: it left no other. */
void watchdog_finish(struct watchdog *watchdog, bool alone);
