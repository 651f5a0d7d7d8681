/* Counts the system calls that a jail's filter forbids. The filter has decided already: this only
 * names them and answers with an error, and never looks at the tool's memory. */
#pragma once

#include "daemon/server/seccomp/filter.h"

#include <event2/event.h>

#define DENIALS_MAX 10000 /* then the listener is closed, and the kernel answers ENOSYS itself */
#define DENIED_CALLS_MAX 64
#define NO_FAMILY (-1)

struct denial_counts {
    unsigned total;
    int fatal_call; /* the one that ended the call, if one did */
    struct denial_count {
        int call, family; /* of a socket */
        unsigned count;
    } kinds[DENIED_CALLS_MAX];
    size_t kind_count;
};

struct denials {
    const struct filter *filter;
    struct denial_counts *counts;
    int fd;
    struct event *on_denial;
    void (*fatal)(void *data);   /* the call must end; the tool is left waiting */
    void (*emptied)(void *data); /* no process has the filter any more; may be NULL */
    void *data;

    /* A session listens for as long as it lasts. This says whose count a thread's call goes to. */
    struct denial_counts *(*route)(void *data, pid_t thread);
    uint64_t *rest_usec; /* its tenant's */
    struct event *rest;
};

void denials_init(struct denials *denials, struct denial_counts *counts, void (*fatal)(void *data),
                  void *data);
void denials_listen(struct denials *denials, int listener_fd); /* takes it; needs `filter` */
void denials_done(struct denials *denials);
