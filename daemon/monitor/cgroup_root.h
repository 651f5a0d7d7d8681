/* The supervisor's place in the cgroup v2 tree, below the cgroup that it was started in:
 *
 *   tooljail-PID/supervisor    itself and each jail's pid 1, where there are controllers
 *   tooljail-PID/calls/uid-N/tenant-NAME/call-N
 *
 * It holds a lock on tooljail-PID, by which others know that it is alive. */
#pragma once

#include "lib/base/error.h"

struct controllers {
    bool memory, cpu, pids, io;
};

extern struct controllers controllers;

/* Sweeps what dead supervisors left. Returns the folder of tooljail-PID, which it keeps. */
int cgroup_root_open(struct error *err);
void cgroup_root_close(void);

/* For --check: sets `controllers` to those of the whole tree, and changes nothing. */
void cgroup_root_peek(void);

/* Lets the children of a cgroup use every controller that there is. */
int cgroup_delegate(int dir_fd);
