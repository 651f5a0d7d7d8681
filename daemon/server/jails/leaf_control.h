/* What is asked of a leaf's processes as a whole. The kernel answers where there are cgroups, and
 * the jail's pid 1 where there are none (proto/meter.h), so that no other code has to ask which. */
#pragma once

#include "daemon/server/cgroups/cgroup.h"
#include "daemon/server/jails/leaf.h"
#include "proto/message.h"

/* Says which jail it belongs to, and which job of that; or WHOLE_JAIL. */
void leaf_connect(struct leaf *leaf, int control_fd, uint64_t job);
void leaf_take_readings(struct leaf *leaf, const struct message *readings); /* those of its own */

/* Both return a negative errno, and take effect a little later. */
int leaf_kill(const struct leaf *leaf);
int leaf_freeze(struct leaf *leaf, bool frozen);

bool leaf_is_frozen(const struct leaf *leaf);
bool leaf_freezes_for_sure(void); /* else a process can arrange to be woken */
bool leaf_has_thread(const struct leaf *leaf, pid_t thread);

void leaf_read_counters(const struct leaf *leaf, struct counters *ret_counters); /* accepts NULL */
int64_t leaf_read_cpu_usec(const struct leaf *leaf);                             /* or -1 */

/* Asks for newer counters, and returns how many microseconds old the present ones are. */
int64_t leaf_renew_counters(struct leaf *leaf);
