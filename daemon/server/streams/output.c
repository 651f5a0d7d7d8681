#include "daemon/server/streams/output.h"

#include "daemon/server/base/loop.h"
#include "lib/base/pack.h"
#include "lib/text/text.h"

#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <unistd.h>

#define CHUNK_BYTES (64 * KIB)
#define KEPT_LEAST (32 * KIB)
#define LAST_READS_MAX 512 /* more than any pipe or pty holds */

void output_init(struct output *output, const char *name, struct connection *connection,
                 struct account *tenant, bool streamed, size_t limit)
{
    *output = (struct output){ .name = name,
                               .connection = connection,
                               .streamed = streamed,
                               .tenant = tenant,
                               .fd = -1,
                               .head = must(evbuffer_new()),
                               .tail = must(evbuffer_new()) };
    output_set_limit(output, limit);
}

void output_set_limit(struct output *output, size_t limit)
{
    output->head_limit = limit / 2;
    output->tail_limit = limit - limit / 2;
}

static void capture(struct output *output, const char *data, size_t size)
{
    size_t head_size = evbuffer_get_length(output->head);

    /* A tenant that holds too much keeps less, and the receipt says `truncated`. */
    if (account_is_full(output->tenant)) {
        output->head_limit = MIN(output->head_limit, MAX(head_size, KEPT_LEAST));
        output->tail_limit =
            MIN(output->tail_limit, MAX(evbuffer_get_length(output->tail), KEPT_LEAST));
    }
    size_t for_head = MIN(size, output->head_limit - head_size);
    evbuffer_add(output->head, data, for_head);
    evbuffer_add(output->tail, data + for_head, size - for_head);
    if (evbuffer_get_length(output->tail) > output->tail_limit)
        evbuffer_drain(output->tail, evbuffer_get_length(output->tail) - output->tail_limit);
    account_charge(output->tenant, &output->charged_bytes,
                   MIN(output->total, output->head_limit + output->tail_limit));
}

/* A character that a read has split waits for its rest, so that text arrives as text. */
static void stream(struct output *output, const char *data, size_t size)
{
    evbuffer_add(output->tail, data, size);
    size_t ready = evbuffer_get_length(output->tail);
    const uint8_t *bytes = evbuffer_pullup(output->tail, -1);

    if (size > 0)
        ready -= text_unfinished_tail(bytes, ready);
    if (ready == 0)
        return;
    json_t *chunk = must(json_object());
    varlink_set_bytes(chunk, bytes, ready);
    evbuffer_drain(output->tail, ready);
    connection_continue(output->connection, must(json_pack("{so}", output->name, chunk)));
}

/* Returns what read did. */
static ssize_t pump(struct output *output)
{
    static char chunk[CHUNK_BYTES];
    ssize_t n = read(output->fd, chunk, sizeof(chunk));

    if (n <= 0)
        return n < 0 ? -errno : 0;
    output->total += (uint64_t)n;
    (output->streamed ? stream : capture)(output, chunk, (size_t)n);
    return n;
}

static void on_data(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct output *output = data;
    ssize_t n = pump(output);

    /* While the client is behind, the pipe fills and the tool waits. */
    if ((n <= 0 && n != -EAGAIN) || (output->streamed && connection_congested(output->connection)))
        event_drop(&output->on_data);
}

void output_start(struct output *output)
{
    if (output->fd >= 0 && !output->on_data)
        output->on_data = event_watch(output->fd, EV_READ, on_data, output);
}

void output_finish(struct output *output)
{
    event_drop(&output->on_data);
    for (int i = 0; output->fd >= 0 && i < LAST_READS_MAX && pump(output) > 0; i++)
        ;
    fd_close(&output->fd);
    if (output->streamed)
        stream(output, "", 0);
}

json_t *output_describe(struct output *output, bool content)
{
    bool truncated = !output->streamed && output->total > output->head_limit + output->tail_limit;
    json_t *result = must(json_pack(
        "{so sb}", "bytes", output->passed ? json_null() : json_integer((json_int_t)output->total),
        "truncated", truncated));
    size_t head_size = evbuffer_get_length(output->head),
           tail_size = evbuffer_get_length(output->tail);

    if (!content)
        return result;
    const uint8_t *head = evbuffer_pullup(output->head, -1),
                  *tail = evbuffer_pullup(output->tail, -1);
    /* The cuts fall between characters. */
    if (truncated) {
        head_size -= text_unfinished_tail(head, head_size);
        for (int i = 0; i < 3 && tail_size > 0 && (*tail & 0xc0) == 0x80; i++, tail++)
            tail_size--;
        json_object_set_new(result, "headBytes", json_integer((json_int_t)head_size));
    }

    struct pack whole = { 0 };
    pack_bytes(&whole, head, head_size);
    pack_bytes(&whole, tail, tail_size);
    varlink_set_bytes(result, whole.data, whole.size);
    free(whole.data);
    return result;
}

void output_done(struct output *output)
{
    event_drop(&output->on_data);
    fd_close(&output->fd);
    account_charge(output->tenant, &output->charged_bytes, 0);
    evbuffer_free(output->head);
    evbuffer_free(output->tail);
}
