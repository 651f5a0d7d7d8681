/* Feeds a tool's stdin: with the request's own bytes, or with those of Input calls. */
#pragma once

#include "daemon/server/wire/connection.h"

#include <event2/event.h>

struct input {
    struct account *tenant;
    int fd; /* a pipe or a pty's master; -1 before the start, and once closed */
    bool terminal;
    bool last; /* nothing follows `data` */
    char *data;
    size_t size, done, charged_bytes;
    struct event *on_room;
    struct connection *feeder; /* waits for its Input to be answered */
};

/* Takes `data` (may be NULL), and answers `feeder` (may be NULL) once the tool has it. Only when no
 * earlier data is pending. */
void input_offer(struct input *input, char *data, size_t size, bool last,
                 struct connection *feeder);

void input_push(struct input *input); /* once `fd` is set */
void input_done(struct input *input);
