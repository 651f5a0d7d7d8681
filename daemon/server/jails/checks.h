/* What the kernel does not hold by itself while a command runs: its CPU time, and the end of a
 * stall at memory.high. */
#pragma once

#include "daemon/server/jails/leaf.h"

#include <event2/event.h>

struct checks {
    struct leaf *leaf;
    const struct limits *limits;
    void (*out_of_cpu)(void *data, bool past_grace); /* called again at each look */
    void *data;

    struct event *timer;
    int64_t high_events; /* -1 once memory.high is lifted, or if there is none */
};

/* Needs the first four fields. Does nothing for a command without such a limit. */
void checks_start(struct checks *checks);
void checks_stop(struct checks *checks);
