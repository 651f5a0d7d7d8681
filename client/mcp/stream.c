#include "client/mcp/stream.h"

#include <errno.h>
#include <event2/buffer.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#define CHUNK (64 * KIB)
#define EXCERPT (2 * KIB)

struct mcp_reader {
    int fd;
    struct event *event;
    char *buffer;
    size_t size, capacity, line_max;
    bool skipping, paused;
    mcp_input_fn *on_input;
    void *owner;
    struct mcp_writer *sink;
    size_t backlog_max;
    LIST_ENTRY(mcp_reader) entry;
};

struct mcp_writer {
    int fd;
    bool blocks, ending;
    struct event *event;
    struct evbuffer *backlog;
    void (*on_empty)(void *owner);
    void *owner;
    LIST_HEAD(, mcp_reader) paused;
};

static void reader_check_length(struct mcp_reader *reader, struct span line)
{
    if (reader->skipping || line.size <= reader->line_max)
        return;
    reader->skipping = true;
    reader->on_input(reader->owner, MCP_LONG_HEAD,
                     (struct span){ line.data, MIN(line.size, EXCERPT) });
}

static void reader_deliver(struct mcp_reader *reader, struct span line)
{
    size_t tail = MIN(line.size, EXCERPT);

    reader_check_length(reader, line);
    if (reader->skipping)
        reader->on_input(reader->owner, MCP_LONG_TAIL,
                         (struct span){ line.data + line.size - tail, tail });
    else if (line.size > 1 || (line.size == 1 && line.data[0] != '\r'))
        reader->on_input(reader->owner, MCP_LINE, line);
    reader->skipping = false;
}

/* Delivers the lines that the last `fresh` bytes complete, and keeps what follows them. */
static void reader_split(struct mcp_reader *reader, size_t fresh)
{
    char *start = reader->buffer, *end = start + reader->size;

    for (char *at = end - fresh; (at = memchr(at, '\n', end - at)); start = ++at)
        reader_deliver(reader, (struct span){ start, at - start });
    reader_check_length(reader, (struct span){ start, end - start });
    if (reader->skipping && (size_t)(end - start) > EXCERPT)
        start = end - EXCERPT;
    reader->size = end - start;
    if (start > reader->buffer)
        memmove(reader->buffer, start, reader->size);
}

static void reader_end(struct mcp_reader *reader)
{
    event_del(reader->event);
    fd_close(&reader->fd);
    reader_deliver(reader, (struct span){ reader->buffer, reader->size });
    reader->on_input(reader->owner, MCP_END, span_of(""));
}

/* Returns whether it read anything. */
static bool reader_read(struct mcp_reader *reader)
{
    size_t needed = reader->size + CHUNK;

    if (reader->capacity < needed || reader->capacity > 4 * needed) {
        reader->capacity = needed + reader->size / 2;
        reader->buffer = must(realloc(reader->buffer, reader->capacity));
    }
    ssize_t fresh = read(reader->fd, reader->buffer + reader->size, CHUNK);
    if (fresh > 0) {
        reader->size += fresh;
        reader_split(reader, fresh);
    } else if (fresh == 0 || (errno != EAGAIN && errno != EINTR)) {
        reader_end(reader);
    }
    return fresh > 0;
}

static void reader_ready(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct mcp_reader *reader = data;

    if (reader->sink && mcp_writer_backlog(reader->sink) > reader->backlog_max) {
        event_del(reader->event);
        reader->paused = true;
        LIST_INSERT_HEAD(&reader->sink->paused, reader, entry);
    } else {
        reader_read(reader);
    }
}

struct mcp_reader *mcp_reader_new(struct event_base *base, int fd, size_t line_max,
                                  mcp_input_fn *on_input, void *owner)
{
    struct mcp_reader *reader = must_calloc(1, sizeof(*reader));

    *reader = (struct mcp_reader){
        .fd = fd,
        .line_max = line_max,
        .on_input = on_input,
        .owner = owner,
    };
    reader->event = must(event_new(base, fd, EV_READ | EV_PERSIST, reader_ready, reader));
    event_add(reader->event, NULL);
    return reader;
}

void mcp_reader_follow(struct mcp_reader *reader, struct mcp_writer *sink, size_t backlog_max)
{
    reader->sink = sink;
    reader->backlog_max = backlog_max;
}

void mcp_reader_drain(struct mcp_reader *reader)
{
    /* Bounded by the largest pipe, in case a writer is still alive. */
    for (size_t i = 0; i <= MIB / CHUNK && reader->fd >= 0 && reader_read(reader); i++)
        continue;
    if (reader->fd >= 0)
        reader_end(reader);
}

void mcp_reader_free(struct mcp_reader *reader)
{
    if (!reader)
        return;
    if (reader->paused)
        LIST_REMOVE(reader, entry);
    event_free(reader->event);
    fd_close(&reader->fd);
    free(reader->buffer);
    free(reader);
}

static void writer_write(struct mcp_writer *writer)
{
    ssize_t written =
        evbuffer_write_atmost(writer->backlog, writer->fd, writer->blocks ? PIPE_BUF : -1);

    if (written < 0 && errno != EAGAIN && errno != EINTR) {
        evbuffer_drain(writer->backlog, SIZE_MAX);
        writer->ending = true;
    }
}

static void writer_ready(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct mcp_writer *writer = data;
    struct mcp_reader *reader;

    if (mcp_writer_backlog(writer) > 0)
        writer_write(writer);
    if (mcp_writer_backlog(writer) > 0) {
        event_add(writer->event, NULL);
        return;
    }
    if (writer->ending) {
        event_del(writer->event);
        fd_close(&writer->fd);
    }
    while ((reader = LIST_FIRST(&writer->paused))) {
        LIST_REMOVE(reader, entry);
        reader->paused = false;
        if (reader->fd >= 0)
            event_add(reader->event, NULL);
    }
    if (writer->on_empty)
        writer->on_empty(writer->owner);
}

struct mcp_writer *mcp_writer_new(struct event_base *base, int fd, void (*on_empty)(void *owner),
                                  void *owner)
{
    struct mcp_writer *writer = must_calloc(1, sizeof(*writer));

    *writer = (struct mcp_writer){ .fd = fd, .on_empty = on_empty, .owner = owner };
    writer->blocks = !(fcntl(fd, F_GETFL) & O_NONBLOCK);
    writer->backlog = must(evbuffer_new());
    writer->event = must(event_new(base, fd, EV_WRITE, writer_ready, writer));
    return writer;
}

void mcp_writer_line(struct mcp_writer *writer, struct span line)
{
    bool idle = mcp_writer_backlog(writer) == 0;

    if (writer->ending)
        return;
    if (evbuffer_add(writer->backlog, line.data, line.size) < 0 ||
        evbuffer_add(writer->backlog, "\n", 1) < 0)
        abort();
    if (idle && !writer->blocks)
        writer_write(writer);
    if (writer->ending)
        event_active(writer->event, EV_WRITE, 0);
    else if (mcp_writer_backlog(writer) > 0)
        event_add(writer->event, NULL);
}

size_t mcp_writer_backlog(const struct mcp_writer *writer)
{
    return evbuffer_get_length(writer->backlog);
}

bool mcp_writer_closed(const struct mcp_writer *writer)
{
    return writer->fd < 0;
}

void mcp_writer_end(struct mcp_writer *writer)
{
    if (!writer->ending && mcp_writer_backlog(writer) == 0)
        event_active(writer->event, EV_WRITE, 0);
    writer->ending = true;
}

void mcp_writer_free(struct mcp_writer *writer)
{
    if (!writer)
        return;
    event_free(writer->event);
    evbuffer_free(writer->backlog);
    fd_close(&writer->fd);
    free(writer);
}

void mcp_timer_set(struct event *timer, uint64_t usec)
{
    struct timeval delay = { (time_t)(usec / USEC_PER_SEC), (suseconds_t)(usec % USEC_PER_SEC) };

    evtimer_add(timer, &delay);
}
