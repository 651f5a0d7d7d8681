/* Holds memory and tasks where the leaf has no controller for them. It runs in pid 1, without
 * privilege, and samples /proc: a burst between two looks can overshoot or be missed. */
#pragma once

#include "worker/base/jail.h"

struct watchdog {
    const struct jail *jail;
    struct exit_report *report; /* gets the peaks and the findings */
    uint64_t next_usec;         /* 0: nothing to watch */
    uint64_t pause_usec, memory_bytes;
    int64_t cpu_usec;
    bool was_unwatchable;
    bool was_over;
};

void watchdog_init(struct watchdog *watchdog, const struct jail *jail, struct exit_report *report);
int watchdog_wait_msec(const struct watchdog *watchdog); /* for poll */

/* Looks if it is time to. Returns false once the call has to be killed. */
bool watchdog_check(struct watchdog *watchdog);

/* The last look, after the main process has been reaped. `alone`: it left no other. */
void watchdog_finish(struct watchdog *watchdog, bool alone);
