/* What the whole supervisor shares. Only the event loop's thread touches it. */
#pragma once

#include "daemon/server/config/settings.h"

#include <event2/event.h>

enum mode { MODE_BY_HAND, MODE_SERVICE, MODE_EMBEDDED };

struct supervisor {
    enum mode mode;
    struct event_base *base;
    struct settings *settings; /* a reload replaces them; a call keeps those it began with */
    struct receipt_log *log;   /* NULL in an embedded run */
    struct metrics *metrics;
    int worker_fd, egress_fd; /* the programs, held so that an upgrade cannot mix versions */
    char *socket_path;        /* without links; "" for a socket that has none */
    struct strv own_files;    /* what root trusts later: no call may change them */
    struct strv state_dirs;   /* its own and the service's: no call may see them */
    bool stopping;
};

extern struct supervisor supervisor;

/* Timers and events on the one loop. event_drop accepts NULL and leaves NULL. */
struct event *timer_new(event_callback_fn callback, void *data);
void timer_set(struct event *timer, uint64_t usec);
struct event *event_watch(int fd, short what, event_callback_fn callback, void *data);
void event_drop(struct event **event);
