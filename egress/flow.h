/* One direction of a connection, which does one thing at a time and then calls `next` or `failed`,
 * always from the event loop.
 *
 * A flow never reads past what it was asked for, so bytes that nobody has checked stay in the
 * kernel. Payload is spliced through a pipe and never enters this process. (A bufferevent would
 * copy it, 4 KiB at a time.) */
#pragma once

#include "lib/base/util.h"

#include <event2/buffer.h>
#include <event2/event.h>

#define FLOW_LINE_BYTES 16384
#define FLOW_ALL UINT64_MAX

struct connection;
struct flow;
typedef void flow_step(struct flow *flow);

struct flow {
    struct connection *connection;
    int from, to;         /* not owned */
    struct evbuffer *out; /* goes out first in the next flow_copy */
    /* EMSGSIZE: a line is too long. ENODATA: the input ended early. */
    void (*failed)(struct flow *flow, int code);
    uint64_t *read_bytes, *written_bytes; /* counters, or NULL */
    bool moved;                           /* set whenever a byte is */

    struct event *event;
    int (*work)(struct flow *flow);
    flow_step *next;
    uint64_t wanted;
    int pipe[2];
    size_t piped;
    bool wide;

    flow_step *after_body; /* these two are body_copy's */
    unsigned trailers;

    size_t size; /* of `in`. Reads append: set it to 0 to start afresh. */
    char in[FLOW_LINE_BYTES + 1];
};

void flow_init(struct flow *flow, struct event_base *base, struct connection *connection);
void flow_done(struct flow *flow);
void flow_stop(struct flow *flow);

/* Reads until `in` has `size` bytes, at most FLOW_LINE_BYTES. */
void flow_read(struct flow *flow, size_t size, flow_step *next);
/* Reads until `in` has a line; drops its LF or CR LF and puts a NUL there. */
void flow_read_line(struct flow *flow, flow_step *next);
/* Sends `out`, then passes on `size` bytes, or with FLOW_ALL all until the input ends. */
void flow_copy(struct flow *flow, uint64_t size, flow_step *next);
/* Drops the input until it ends. */
void flow_discard(struct flow *flow, flow_step *next);
