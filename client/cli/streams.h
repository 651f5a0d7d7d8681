/* Connects the caller's standard streams to a tool, which only ever gets anonymous pipes or a pty.
 * The caller's own pipes are passed as they are; files, sockets and terminals are relayed, and so
 * is whatever carries stderr, since hints rest on it. */
#pragma once

#include "client/base/pump.h"

#include <poll.h>

#define STREAM_COUNT 3
#define OUTPUT_COUNT 2

struct streams {
    bool terminal;            /* a pty stands in for stdin, stdout and perhaps stderr */
    int passed[STREAM_COUNT]; /* the descriptors to send with Run */
    size_t passed_count;
    int indexes[STREAM_COUNT];       /* into `passed`, or -1 */
    int tool_ends[STREAM_COUNT];     /* of the pipes made here, or -1 */
    struct pump pumps[STREAM_COUNT]; /* `from` is -1 if the stream is not relayed */
    int stop;
};

/* streams_finish is needed whether streams_init fails or not. In a session, a background process
 * would keep a pipe open, so output gets none and comes in replies. The exception is a redirected
 * stderr beside a terminal, which would otherwise join the pty; it is relayed. */
int streams_init(struct streams *streams, bool terminal, bool in_session, struct error *err);

/* Frees the excerpts, which outlast streams_finish. */
void streams_done(struct streams *streams);

/* Sets "pipes" in Run's parameters. */
void streams_describe(const struct streams *streams, json_t *request);

/* Call it once the tool runs, so that a refused call takes no input. `id` is borrowed. */
int streams_start(struct streams *streams, struct endpoint *endpoint, const char *id,
                  struct error *err);

/* An output gets its thread with its first byte. Call these before and after each poll. */
void streams_watch_outputs(const struct streams *streams, struct pollfd watched[OUTPUT_COUNT]);
int streams_take_outputs(struct streams *streams, const struct pollfd watched[OUTPUT_COUNT],
                         struct error *err);

/* Waits until all output is written, and gives unread input back to a file. Fails if data was lost,
 * as on a full disk. */
int streams_finish(struct streams *streams, struct error *err);

/* Opens /dev/null for each that is closed. Otherwise the next descriptor opened, say the
 * supervisor's socket, would pass for a stream. */
bool streams_fill_closed(void);
