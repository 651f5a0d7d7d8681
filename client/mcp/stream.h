/* Lines in and out of descriptors, on the event loop and in bounded memory. */
#pragma once

#include "client/mcp/json.h"

#include <event2/event.h>

enum mcp_input {
    MCP_LINE,      /* without its newline; never empty */
    MCP_LONG_HEAD, /* the first bytes of a line that has passed the limit; the rest is skipped, */
    MCP_LONG_TAIL, /* but for its last bytes, which come when it ends */
    MCP_END,
};

/* Must not free the reader. */
typedef void mcp_input_fn(void *owner, enum mcp_input input, struct span text);

/* Both kinds take their descriptor. */
struct mcp_reader;
struct mcp_writer;

struct mcp_reader *mcp_reader_new(struct event_base *base, int fd, size_t line_max,
                                  mcp_input_fn *on_input, void *owner);
/* Reads only while `sink` holds at most `backlog_max` bytes. */
void mcp_reader_follow(struct mcp_reader *reader, struct mcp_writer *sink, size_t backlog_max);
/* Delivers what the pipe holds now, and then its end. */
void mcp_reader_drain(struct mcp_reader *reader);
void mcp_reader_free(struct mcp_reader *reader);

/* A descriptor that blocks is written only in pieces that it has room for, because O_NONBLOCK on
 * an inherited stderr would affect every program that shares it. `on_empty` may be NULL; it is
 * called from the loop when a backlog has gone or the reader has. */
struct mcp_writer *mcp_writer_new(struct event_base *base, int fd, void (*on_empty)(void *owner),
                                  void *owner);
void mcp_writer_line(struct mcp_writer *writer, struct span line);
size_t mcp_writer_backlog(const struct mcp_writer *writer);
bool mcp_writer_closed(const struct mcp_writer *writer);
void mcp_writer_end(struct mcp_writer *writer); /* closes once the backlog has gone */
void mcp_writer_free(struct mcp_writer *writer);

void mcp_timer_set(struct event *timer, uint64_t usec);
