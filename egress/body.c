#include "egress/body.h"

#include <errno.h>
#include <inttypes.h>

static void read_size(struct flow *flow);

static void read_line(struct flow *flow, flow_step *next)
{
    flow->size = 0;
    flow_read_line(flow, next);
}

static void on_end(struct flow *flow)
{
    if (flow->scrub)
        flow_flush_scrub(flow);
    if (flow->makes_chunks)
        evbuffer_add_printf(flow->out, "0\r\n\r\n");
    flow_copy(flow, 0, flow->after_body);
}

static void on_trailer(struct flow *flow)
{
    if (flow->size == 0) {
        on_end(flow);
    } else if (++flow->trailers > HEAD_FIELDS) {
        flow->failed(flow, EBADMSG);
    } else {
        read_line(flow, on_trailer);
    }
}

static void on_chunk_end(struct flow *flow)
{
    if (flow->size > 0) {
        flow->failed(flow, EBADMSG);
        return;
    }
    if (!flow->scrub)
        evbuffer_add_printf(flow->out, "\r\n");
    flow_copy(flow, 0, read_size);
}

static void read_chunk_end(struct flow *flow)
{
    read_line(flow, on_chunk_end);
}

static void on_size(struct flow *flow)
{
    int64_t size = head_chunk_size(flow->in);

    if (size < 0) {
        flow->failed(flow, EBADMSG);
    } else if (size == 0) {
        flow->trailers = 0;
        read_line(flow, on_trailer);
    } else {
        if (!flow->scrub)
            evbuffer_add_printf(flow->out, "%" PRIx64 "\r\n", (uint64_t)size);
        flow_copy(flow, (uint64_t)size, read_chunk_end);
    }
}

static void read_size(struct flow *flow)
{
    read_line(flow, on_size);
}

static void wrap_in_chunk(struct evbuffer *piece, struct evbuffer *out)
{
    evbuffer_add_printf(out, "%zx\r\n", evbuffer_get_length(piece));
    evbuffer_add_buffer(out, piece);
    evbuffer_add(out, "\r\n", 2);
}

void body_copy(struct flow *flow, const struct head *head, enum framing sent, flow_step *done)
{
    flow->after_body = done;
    flow->makes_chunks = sent == FRAMING_CHUNKED;
    flow->wrap = flow->makes_chunks ? wrap_in_chunk : NULL;
    if (head->framing == FRAMING_CHUNKED)
        flow_copy(flow, 0, read_size);
    else
        flow_copy(flow, head->framing == FRAMING_NONE && head->status ? FLOW_ALL : head->length,
                  on_end);
}
