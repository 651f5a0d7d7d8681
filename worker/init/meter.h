/* Pid 1's stand-in for the cgroups of a jail that has none: see proto/meter.h. In a jail that has
 * them, these do nothing. */
#pragma once

#include "worker/init/ledger.h"

#include <sys/queue.h>
#include <sys/resource.h>

/* What would be a job's cgroup. */
struct meter_group {
    uint64_t job;
    struct ledger ledger;
    bool is_killed, is_untold;
    LIST_ENTRY(meter_group) link;
};

void meter_start(const struct jail *jail);
bool meter_is_on(void);

/* A process of a job that has no group is killed. */
void meter_add_group(struct meter_group *group, uint64_t job);
void meter_remove_group(struct meter_group *group);

/* Returns false if the message is none of the meter's. */
bool meter_obey(const struct message *order);
bool meter_has_killed_all(void);

/* For each turn of pid 1's loop: when the next is due (0: never), and the work of one. */
uint64_t meter_due_usec(void);
void meter_take_turn(void);

pid_t meter_wait(int options, int *ret_status, struct rusage *ret_usage); /* wait4, for any child */

int64_t meter_cpu_usec(void); /* of the whole jail, counted anew */

/* Sends the readings that have changed, or all, and waits for room to do so. */
void meter_tell(bool all);

/* Counted anew if pid 1 has taken a turn or reaped since. Valid until the next call here. */
const struct roster *meter_roster(void);
