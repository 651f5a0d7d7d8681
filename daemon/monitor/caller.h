/* The process at the other end of a connection, as the kernel describes it. */
#pragma once

#include "daemon/monitor/handles.h"
#include "proto/monitor.h"

struct caller {
    struct handle handle;
    struct identity identity;
    int proc_fd;   /* its /proc/PID, which never comes to mean another process */
    int mounts_fd; /* its mount namespace, when it was last looked at */
    uint64_t mounts_id;
};

/* Fills `event` in. Returns NULL for a caller that is refused, such as one inside a jail. */
struct caller *caller_new(int socket, struct caller_event *event);

/* Looks at its mount namespace again. Fails with EPERM once the process has exited. */
int caller_open_mounts(struct caller *caller, struct error *err);

void caller_forget(struct caller *caller);
void caller_forget_all(void);
