/* One of a tool's output streams: captured within a bound, streamed, or left to the caller's pipe.
 * It is read in its tenant's turn, a piece at a time. */
#pragma once

#include "daemon/server/admission/turns.h"
#include "daemon/server/streams/capture.h"

#include <event2/event.h>

struct output_watch {
    /* NULL: the output is captured. Returns false if no more should come until output_resume. */
    bool (*stream)(void *data, const char *name, const void *bytes, size_t size);
    void (*finished)(void *data); /* after output_finish, from the event loop */
    void *data;
};

struct output {
    const char *name;
    struct output_watch watch;
    bool passed, is_terminal, finishing;
    bool has_later_writers; /* a session's background processes */
    int fd;
    struct event *on_data;
    struct turn turn;
    size_t piece_bytes; /* the most that the next turn reads */
    uint64_t total, finish_by_total;
    struct capture capture;
    uint8_t split[3]; /* when streamed: the start of a character whose rest has not come */
    size_t split_size;
};

void output_init(struct output *output, const char *name, struct account *tenant,
                 struct output_watch watch);
void output_resume(struct output *output); /* begins to read `fd`, or goes on */

/* Takes what is left once the command has ended. Returns true if that is done, and false if
 * `finished` will say so. */
bool output_finish(struct output *output);
void output_done(struct output *output);
