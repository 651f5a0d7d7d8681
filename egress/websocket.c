#include "egress/websocket.h"

/* A frame's second byte is a flag and a length. Two lengths mean that a longer one follows. */
enum { START_BYTES = 2, MASKED = 0x80, LENGTH_OF_2 = 126, LENGTH_OF_8 = 127 };

static void read_frame(struct flow *down);

static void on_frame_end(struct flow *down)
{
    flow_flush_scrub(down);
    flow_copy(down, 0, read_frame);
}

static void on_length(struct flow *down)
{
    uint64_t length = down->size == START_BYTES ? (uint8_t)down->in[1] : 0;

    for (size_t i = START_BYTES; i < down->size; i++)
        length = length << 8 | (uint8_t)down->in[i];
    if (length > INT64_MAX) {
        down->failed(down, EBADMSG);
        return;
    }
    evbuffer_add(down->out, down->in, down->size);
    flow_copy(down, length, on_frame_end);
}

static void on_frame_start(struct flow *down)
{
    uint8_t length = (uint8_t)down->in[1];

    if (length & MASKED) /* no server may do that, and it would hide a value from the scrub */
        down->failed(down, EBADMSG);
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
    down->makes_chunks = false;
    connection_begin_tunnel(connection);
    flow_copy(down, 0, read_frame);
    flow_copy(&connection->up, FLOW_ALL, connection_end_flow);
}
