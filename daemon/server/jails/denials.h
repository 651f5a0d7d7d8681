/* Counts the system calls that a jail's filter forbids. The filter has decided already: this only
 * names them and answers with an error, and never looks at the tool's memory. */
#pragma once

#include "daemon/server/seccomp/filter.h"

#include <event2/event.h>
#include <jansson.h>

#define DENIALS_MAX 10000 /* then the listener is closed, and the kernel answers ENOSYS itself */
#define DENIED_CALLS_MAX 64

struct denials {
    const struct filter *filter;
    int fd;
    struct event *on_denial;
    void (*fatal)(void *data); /* the call must end; the tool is left waiting */
    void *data;

    unsigned total;
    int fatal_call; /* its number, or -1 */
    struct {
        int call, family; /* of a socket */
        unsigned count;
    } counts[DENIED_CALLS_MAX];
    size_t call_count;
};

void denials_listen(struct denials *denials, int listener_fd); /* takes it */
void denials_report(const struct denials *denials, json_t *list, json_t *warnings);
void denials_done(struct denials *denials);
