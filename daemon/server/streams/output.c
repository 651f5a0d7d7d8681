#include "daemon/server/streams/output.h"

#include "daemon/server/base/loop.h"
#include "lib/text/text.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PIECE_BYTES (64 * KIB)
#define LAST_BYTES_MAX (32 * MIB) /* more than any pipe or pty holds */
#define TERMINAL_BYTES_MAX (128 * KIB)

/* A character that a read has split waits for its rest, so that text arrives as text. Returns
 * whether more is wanted. */
static bool stream(struct output *output, char *bytes, size_t size)
{
    bool is_last = size == 0;

    bytes -= output->split_size;
    size += output->split_size;
    memcpy(bytes, output->split, output->split_size);
    output->split_size = is_last ? 0 : text_unfinished_tail(bytes, size);
    size -= output->split_size;
    memcpy(output->split, bytes + size, output->split_size);
    if (size == 0)
        return true;
    /* Bytes that need escapes take far longer to encode, so their pieces are smaller. */
    size_t encoded = capture_encoded_size(bytes, size);
    output->piece_bytes = PIECE_BYTES * size / encoded * size / encoded;
    output->piece_bytes = MAX(output->piece_bytes, 8 * KIB);
    return output->watch.stream(output->watch.data, output->name, bytes, size);
}

enum progress { WANTS_TURN, WANTS_DATA, WANTS_READER, AT_END };

static enum progress relay_piece(struct output *output)
{
    static char buffer[sizeof(output->split) + PIECE_BYTES];
    char *bytes = buffer + sizeof(output->split);
    bool overflows = output->finishing && output->total > output->finish_by_total;
    ssize_t n = overflows ? 0 : read(output->fd, bytes, output->piece_bytes);

    if (n < 0 && errno == EAGAIN && !output->finishing)
        return WANTS_DATA;
    if (n <= 0) {
        event_drop(&output->on_data);
        if (output->watch.stream)
            stream(output, bytes, 0);
        return AT_END;
    }
    output->total += (uint64_t)n;
    if (!output->watch.stream)
        capture_add(&output->capture, bytes, (size_t)n);
    else if (!stream(output, bytes, (size_t)n) && !output->finishing)
        return WANTS_READER; /* meanwhile the pipe fills, and the tool waits */
    return WANTS_TURN;
}

static void on_turn(void *data)
{
    struct output *output = data;
    enum progress progress = relay_piece(output);

    if (progress == WANTS_TURN)
        turn_wait(&output->turn);
    else if (progress == WANTS_DATA)
        event_add(output->on_data, NULL);
    else if (progress == AT_END && output->finishing)
        output->watch.finished(output->watch.data);
}

static void on_data(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct output *output = data;

    turn_wait(&output->turn);
}

void output_init(struct output *output, const char *name, struct account *tenant,
                 struct output_watch watch)
{
    *output = (struct output){ .name = name,
                               .watch = watch,
                               .fd = -1,
                               .turn = { LANE_OUTPUT, tenant, on_turn, .data = output },
                               .piece_bytes = watch.stream ? 8 * KIB : PIECE_BYTES };
    capture_init(&output->capture, tenant);
}

void output_resume(struct output *output)
{
    if (output->fd < 0 || output->finishing)
        return;
    if (!output->on_data)
        output->on_data = must(event_new(loop_base, output->fd, EV_READ, on_data, output));
    event_add(output->on_data, NULL);
}

/* What has been written by now. A pty tells of only a part of that. */
static uint64_t bytes_held(const struct output *output)
{
    int bytes = 0;

    if (!output->has_later_writers || ioctl(output->fd, FIONREAD, &bytes) < 0)
        return LAST_BYTES_MAX;
    return output->is_terminal ? TERMINAL_BYTES_MAX : (uint64_t)bytes;
}

bool output_finish(struct output *output)
{
    output->finishing = true;
    output->finish_by_total = output->total + bytes_held(output);
    event_drop(&output->on_data);
    turn_cancel(&output->turn);
    if (output->fd < 0 || relay_piece(output) == AT_END)
        return true;
    turn_wait(&output->turn);
    return false;
}

void output_done(struct output *output)
{
    event_drop(&output->on_data);
    turn_cancel(&output->turn);
    fd_close(&output->fd);
    capture_done(&output->capture);
}
