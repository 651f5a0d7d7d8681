/* The process at the other end of a connection, as the kernel describes it. */
#pragma once

#include "daemon/monitor/handles.h"
#include "proto/monitor.h"

struct caller {
    struct handle handle;
    struct identity identity;
    int proc_fd; /* its /proc/PID, which never comes to mean another process */

    /* As of the last look. The monitor never opens a caller's mount namespace: the last close
     * would take its mounts down, for as long as the caller likes. */
    uint64_t mounts_id;
    int lasting_proc_fd; /* of a process that sees the same files and stays, or else `proc_fd` */
};

void callers_init(void);

/* Fills `event` in. Returns NULL for a caller that is refused, such as one inside a jail. */
struct caller *caller_new(int socket, struct caller_event *event);

/* Fails with EPERM once the process has exited. */
int caller_look_at_mounts(struct caller *caller, struct error *err);

void caller_forget(struct caller *caller);
void caller_forget_all(void);
