/* Copies one stream in a thread of its own. The caller's descriptors are shared with other
 * processes and cannot be made non-blocking, so one slow stream must not hold up the others. */
#pragma once

#include "client/base/link.h"
#include "lib/hints/excerpt.h"

#include <pthread.h>

struct pump {
    int from, to;      /* the pump closes whichever is not a standard stream when it is done */
    struct link *link; /* in place of `to`: sends what it reads as Input to the call `id` */
    const char *id;
    int stop;          /* an eventfd: once readable, input ends and output drains what is left */
    int64_t taken;     /* bytes read */
    int64_t delivered; /* bytes written */
    int error;         /* the errno that lost data, or 0. A reader that went away is no error. */
    struct excerpt excerpt; /* of an output; the owner frees it */
    bool is_input, running;
    pthread_t thread;
};

int pump_start(struct pump *pump, struct error *err);
void pump_join(struct pump *pump);

/* Writes everything, even to a non-blocking descriptor. Returns a negative errno on failure. */
int write_waiting(int fd, const char *data, size_t size);

/* Whether `fd` is this process's terminal and another job has it. */
bool in_background(int fd);
