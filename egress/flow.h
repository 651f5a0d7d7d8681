/* One direction of a connection, which does one thing at a time and then calls `next` or `failed`,
 * always from the event loop.
 *
 * A flow never reads past what it was asked for, so bytes that nobody has checked stay in the
 * kernel, or in OpenSSL. Without TLS or a scrub, payload is spliced through a pipe and never enters
 * this process. (A bufferevent would copy it, 4 KiB at a time.) */
#pragma once

#include "egress/scrub.h"
#include "egress/tls/leg.h"

#include <event2/buffer.h>
#include <event2/event.h>

#define FLOW_LINE_BYTES 16384
#define FLOW_ALL UINT64_MAX

struct connection;
struct flow;
typedef void flow_step(struct flow *flow);

struct flow {
    struct connection *connection;
    struct leg *from, *to;
    struct evbuffer *out; /* goes out first in the next flow_copy */
    /* EMSGSIZE: a line is too long. ENODATA: the input ended early. */
    void (*failed)(struct flow *flow, int code);
    bool moved;    /* set whenever a byte is */
    bool has_read; /* any payload */

    /* Payload goes through this, if it is set. `wrap` may give each piece that comes out a frame.
     */
    struct scrub *scrub;
    void (*wrap)(struct evbuffer *piece, struct evbuffer *out);

    struct event *event;
    int (*work)(struct flow *flow);
    flow_step *next;
    uint64_t wanted;
    int awaited_fd;
    int pipe[2];
    size_t piped;
    bool wide;

    flow_step *after_body; /* these three are body_copy's */
    bool makes_chunks;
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
/* Adds to `out` what the scrub has held back. */
void flow_flush_scrub(struct flow *flow);
/* Waits for one byte and puts it into `in`, but leaves it to be read. */
void flow_peek(struct flow *flow, flow_step *next);
/* Completes the TLS handshake of `from`. */
void flow_shake_hands(struct flow *flow, flow_step *next);
/* Drops the input until it ends. */
void flow_discard(struct flow *flow, flow_step *next);
