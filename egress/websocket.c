#include "egress/websocket.h"

#include <endian.h>

/* A frame's first byte is a flag and its kind. The second is a flag and a length, of which two mean
 * that a longer one follows. */
enum { LAST = 0x80, KIND = 0x0f, CONTINUATION = 0, CONTROL = 0x08 };
enum { START_BYTES = 2, MASKED = 0x80, LENGTH_OF_2 = 126, LENGTH_OF_8 = 127 };

static void read_frame(struct flow *down);

static void write_start(struct evbuffer *out, uint8_t first, uint64_t length)
{
    size_t bytes = length > UINT16_MAX ? 8 : length >= LENGTH_OF_2 ? 2 : 0;
    uint8_t second = bytes == 8 ? LENGTH_OF_8 : bytes == 2 ? LENGTH_OF_2 : (uint8_t)length;
    uint64_t number = htobe64(length);

    evbuffer_add(out, (uint8_t[]){ first, second }, START_BYTES);
    evbuffer_add(out, (uint8_t *)&number + sizeof(number) - bytes, bytes);
}

static void wrap_in_frame(struct evbuffer *piece, struct evbuffer *out)
{
    write_start(out, CONTINUATION, evbuffer_get_length(piece));
    evbuffer_add_buffer(out, piece);
}

static void on_message_end(struct flow *down)
{
    flow_flush_scrub(down);
    if (down->wrap)
        write_start(down->out, LAST | CONTINUATION, 0);
    down->wrap = NULL;
    flow_copy(down, 0, read_frame);
}

/* A message of several frames is cut up anew, since the scrub may hold bytes from one to the next.
 */
static void on_length(struct flow *down)
{
    uint8_t first = (uint8_t)down->in[0];
    uint64_t length = down->size == START_BYTES ? (uint8_t)down->in[1] : 0;

    for (size_t i = START_BYTES; i < down->size; i++)
        length = length << 8 | (uint8_t)down->in[i];
    if (length > INT64_MAX || ((first & KIND) == CONTINUATION) != (down->wrap != NULL)) {
        down->failed(down, EBADMSG);
        return;
    }
    if (!down->wrap)
        write_start(down->out, first, first & LAST ? length : 0);
    if (!(first & LAST))
        down->wrap = wrap_in_frame;
    flow_copy(down, length, first & LAST ? on_message_end : read_frame);
}

/* It may come in the middle of a message, so it has a scrub of its own. */
static void on_control_frame(struct flow *down)
{
    struct scrub scrub = { .shared = down->scrub->shared, .keeps_length = true };

    evbuffer_add(down->out, down->in, START_BYTES);
    scrub_pass(&scrub, down->in + START_BYTES, down->size - START_BYTES, down->out);
    scrub_flush(&scrub, down->out);
    scrub_done(&scrub);
    flow_copy(down, 0, read_frame);
}

static void on_frame_start(struct flow *down)
{
    uint8_t length = (uint8_t)down->in[1];
    bool is_control = down->in[0] & CONTROL;

    /* No server may mask a frame, and that would hide a value from the scrub. */
    if (length & MASKED || (is_control && length >= LENGTH_OF_2))
        down->failed(down, EBADMSG);
    else if (is_control)
        flow_read(down, START_BYTES + (size_t)length, on_control_frame);
    else
        flow_read(down,
                  START_BYTES + (length == LENGTH_OF_8   ? 8
                                 : length == LENGTH_OF_2 ? 2
                                                         : 0),
                  on_length);
}

static void read_frame(struct flow *down)
{
    down->size = 0;
    flow_read(down, START_BYTES, on_frame_start);
}

void websocket_start(struct connection *connection)
{
    struct flow *down = &connection->down;

    if (!down->scrub) {
        connection_tunnel(connection);
        return;
    }
    down->scrub->keeps_length = true;
    down->wrap = NULL;
    connection_begin_tunnel(connection);
    flow_copy(down, 0, read_frame);
    flow_copy(&connection->up, FLOW_ALL, connection_end_flow);
}
