/* Feeds a tool's stdin: with the request's own bytes, or with those of Input calls. */
#pragma once

#include "daemon/server/admission/account.h"

#include <event2/event.h>

/* Who waits until the tool has the data. `open`: the tool takes more. */
struct feeder {
    void (*fed)(void *data, bool open); /* may be NULL */
    void *data;
};

struct input {
    struct account *tenant;
    int fd; /* a pipe or a pty's master; -1 before the start, and once closed */
    bool terminal;
    bool last; /* nothing follows `data` */
    char *data;
    size_t size, done, charged_bytes;
    struct portion *portion; /* that is being written */
    struct event *on_room;
    struct feeder feeder;
    void (*closed)(void *data); /* may be NULL */
    void *closed_data;
};

/* Takes `data` (may be NULL). Only when no
 * earlier data is pending. */
void input_offer(struct input *input, char *data, size_t size, bool last, struct feeder feeder);

void input_push(struct input *input); /* once `fd` is set */
void input_done(struct input *input);
