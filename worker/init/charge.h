/* Samples what the kernel's memory controller charges, for an integral. Where there is no
 * controller, the watchdog's looks serve instead. */
#pragma once

#include "proto/job.h"
#include "worker/init/watchdog.h"

/* Anonymous and shared memory and page tables, as the watchdog counts: no page cache. `cgroup` is
 * below the jail's, or ".". */
uint64_t charge_read(const char *cgroup);

bool charge_is_due(const struct pace *pace);

/* After a sample. The pause grows to 100 ms while the figure moves, and to 2 s while it rests. */
void charge_plan_next(struct pace *pace, uint64_t bytes_before, uint64_t bytes);

/* Whether the copy that the server was told needs renewing. */
bool charge_has_drifted(const struct integral *told, const struct integral *real, uint64_t now);

/* Without waiting: a server that does not listen must not hold the watchdog up. */
bool charge_can_tell(void);
void charge_tell(const struct memory_news *news);
