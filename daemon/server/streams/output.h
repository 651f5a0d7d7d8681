/* One of a tool's output streams: captured within a bound, streamed, or left to the caller's pipe.
 * It is read in its tenant's turn, a piece at a time.
 *
 * A tool can keep a pipe locked for as long as it likes, with a splice that waits for a socket, and
 * can hand the pipe to a process that outlives it. So the loop only polls a tool's pipes: each
 * read, write and close is done in the background, one at a time for a pipe. */
#pragma once

#include "daemon/server/admission/turns.h"
#include "daemon/server/streams/capture.h"

#include <event2/event.h>

#define SPLIT_MAX 3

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
    bool is_paused, must_measure, has_ended;
    int fd;
    struct piece *piece; /* that is being read, or waits for its turn */
    struct event *on_data, *patience;
    struct turn turn;
    size_t piece_bytes; /* the most that the next turn reads */
    uint64_t total, finish_by_total, waited_usec;
    struct capture capture;
    uint8_t split[SPLIT_MAX]; /* when streamed: the start of a character whose rest has not come */
    size_t split_size;
};

void output_init(struct output *output, const char *name, struct account *tenant,
                 struct output_watch watch);
void output_resume(struct output *output); /* begins to read `fd`, or goes on */

/* Takes what is left once the command has ended. Returns true if that is done, and false if
 * `finished` will say so. If the pipe stays locked, the output counts as truncated. */
bool output_finish(struct output *output);
void output_done(struct output *output);

/* Once the loop has ended: relays what has been read, which the next server would not find. */
void outputs_leave(void);
