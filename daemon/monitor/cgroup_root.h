/* The supervisor's place in the cgroup v2 tree, below the cgroup that it was started in:
 *
 *   tooljail-PID/supervisor    the monitor, the server and each pid 1, if there are controllers
 *   tooljail-PID/calls/uid-N/tenant-NAME/call-N
 *
 * `calls` belongs to the server, which makes all below it. The monitor holds a lock on
 * tooljail-PID, by which others know that it is alive.
 *
 * Root must have such a tree. An ordinary user may have none, and sets platform.has_no_cgroup. */
#pragma once

#include "lib/base/error.h"

/* Sweeps what dead supervisors left, and sets platform.controllers. */
int cgroup_root_open(struct error *err);
void cgroup_root_close(void);
void cgroup_root_carry(void); /* see carry.h; after a renewal it stands for cgroup_root_open */

/* For --check: sets platform.controllers to those of the whole tree, and changes nothing. */
void cgroup_root_peek(void);

int cgroup_root_calls_fd(void);

/* Opens the cgroup at `path` below that of the caller `uid`; -1 on a platform that has none. The
 * path is the server's word. */
int cgroup_root_open_leaf(uid_t uid, const char *path, int *ret_fd, struct error *err);
