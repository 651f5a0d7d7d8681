/* A process that has connected, as the monitor has described it. */
#pragma once

#include "daemon/server/admission/account.h"
#include "proto/monitor.h"

struct caller {
    unsigned references;
    uint64_t handle;    /* 0 if the monitor has refused it */
    uint64_t mounts_id; /* its mount namespace, when the monitor last looked */
    int proc_fd;        /* for a standby jail to check; of no use without privilege */
    struct account *account;
    struct identity identity;
};

struct caller *caller_new(const struct caller_event *event, int proc_fd); /* takes the descriptor */
struct caller *caller_ref(struct caller *caller);
void caller_unref(struct caller *caller);
