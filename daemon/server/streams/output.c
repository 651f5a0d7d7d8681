#include "daemon/server/streams/output.h"

#include "daemon/server/base/background.h"
#include "lib/text/text.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PIECE_BYTES (64 * KIB)
#define LAST_BYTES_MAX (32 * MIB) /* more than any pipe or pty holds */
#define TERMINAL_BYTES_MAX (128 * KIB)
#define LOCKED_USEC (2 * USEC_PER_SEC) /* how long a receipt waits for a pipe's lock, in all */

/* One read. It keeps the descriptor if its output stops waiting for it. */
struct piece {
    struct output *output; /* NULL from then on */
    int fd;
    bool has_come, measures;
    bool is_late;   /* it began after the command had ended */
    int held_bytes; /* if it `measures`: what the pipe had before the read */
    ssize_t size;   /* wanted, then read; or a negative errno */
    uint64_t took_usec;
    LIST_ENTRY(piece) link;
    char room[]; /* for a split character, then the bytes */
};

static LIST_HEAD(, piece) pieces; /* those that have an output */
static bool is_leaving;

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

static void relay(struct output *output, struct piece *piece)
{
    char *bytes = piece->room + SPLIT_MAX;

    if (piece->size <= 0)
        return;
    if (output->watch.stream)
        output->is_paused = !stream(output, bytes, (size_t)piece->size) && !output->finishing;
    else
        capture_add(&output->capture, bytes, (size_t)piece->size);
}

static struct piece *take_piece(struct output *output)
{
    struct piece *piece = output->piece;

    LIST_REMOVE(piece, link);
    output->piece = NULL;
    piece->output = NULL;
    if (!piece->has_come)
        return piece;
    if (piece->measures)
        output->finish_by_total = output->total + (uint64_t)piece->held_bytes;
    output->waited_usec += piece->is_late ? piece->took_usec : 0;
    output->total += (uint64_t)MAX(piece->size, 0);
    output->has_ended = piece->size == -EAGAIN ? piece->is_late : piece->size <= 0;
    return piece;
}

static void drop_piece(struct output *output)
{
    struct piece *piece = output->piece ? take_piece(output) : NULL;

    if (piece && piece->has_come)
        free(piece);
    else if (piece)
        output->fd = -1;
}

static void read_piece(void *data)
{
    struct piece *piece = data;
    uint64_t begin_usec = now_usec();

    if (piece->measures && ioctl(piece->fd, FIONREAD, &piece->held_bytes) < 0)
        piece->held_bytes = LAST_BYTES_MAX;
    ssize_t n = read(piece->fd, piece->room + SPLIT_MAX, (size_t)piece->size);
    piece->size = n < 0 ? -errno : n;
    piece->took_usec = now_usec() - begin_usec;
}

static void on_piece(void *data)
{
    struct piece *piece = data;
    struct output *output = piece->output;

    if (!output) {
        background_close(&piece->fd, 1);
        free(piece);
        return;
    }
    piece->has_come = true;
    event_drop(&output->patience);
    if (is_leaving)
        outputs_leave();
    else if (!output->is_paused)
        turn_wait(&output->turn);
}

static void end(struct output *output)
{
    char room[SPLIT_MAX];

    output->has_ended = true;
    event_drop(&output->on_data);
    event_drop(&output->patience);
    if (output->watch.stream)
        stream(output, room + SPLIT_MAX, 0);
}

static void on_locked(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct output *output = data;

    drop_piece(output);
    output->capture.truncated = true;
    end(output);
    output->watch.finished(output->watch.data);
}

static void limit_wait(struct output *output)
{
    output->patience = timer_new(on_locked, output);
    timer_set(output->patience, LOCKED_USEC - MIN(output->waited_usec, LOCKED_USEC));
}

static void begin_read(struct output *output)
{
    struct piece *piece = must(malloc(sizeof(*piece) + SPLIT_MAX + output->piece_bytes));

    *piece = (struct piece){ .output = output,
                             .fd = output->fd,
                             .is_late = output->finishing,
                             .measures = output->must_measure,
                             .size = (ssize_t)output->piece_bytes };
    LIST_INSERT_HEAD(&pieces, piece, link);
    output->piece = piece;
    output->must_measure = false;
    if (output->finishing)
        limit_wait(output);
    if (output->is_terminal) { /* a pty has no such lock, and gives little at a time */
        read_piece(piece);
        on_piece(piece);
    } else {
        background_run(read_piece, on_piece, piece);
    }
}

/* poll takes no lock, so a pipe with nothing in it costs no thread. */
static void seek_more(struct output *output)
{
    struct pollfd pipe = { .fd = output->fd, .events = POLLIN };

    output->has_ended |= output->finishing && output->total > output->finish_by_total;
    if (!output->has_ended && output->waited_usec >= LOCKED_USEC)
        output->has_ended = output->capture.truncated = true;
    if (output->has_ended)
        return;
    int r = poll(&pipe, 1, 0);
    if (pipe.revents == POLLHUP) /* it looks for data first, and may have missed the last write */
        r = poll(&pipe, 1, 0);
    if (r < 0 || (pipe.revents & POLLIN))
        begin_read(output);
    else if (pipe.revents || output->finishing)
        output->has_ended = true;
    else
        event_add(output->on_data, NULL);
}

/* The next piece is read while this one is relayed. For a paused output that is the last: the pipe
 * then fills, and the tool waits. */
static void on_turn(void *data)
{
    struct output *output = data;

    if (output->is_paused || (output->piece && !output->piece->has_come))
        return;
    AUTO_FREE struct piece *piece = output->piece ? take_piece(output) : NULL;
    seek_more(output);
    if (piece)
        relay(output, piece);
    if (!output->has_ended)
        return;
    end(output);
    if (output->finishing)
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
    if (output->fd < 0 || output->finishing || output->has_ended)
        return;
    output->is_paused = false;
    if (!output->on_data)
        output->on_data = must(event_new(loop_base, output->fd, EV_READ, on_data, output));
    if (!output->piece)
        event_add(output->on_data, NULL);
    else if (output->piece->has_come)
        turn_wait(&output->turn);
}

/* It takes what has been written by now. A pty tells of only a part of that. */
bool output_finish(struct output *output)
{
    bool is_cut = output->has_later_writers;

    output->finishing = true;
    output->is_paused = false;
    output->must_measure = is_cut && !output->is_terminal;
    output->finish_by_total =
        output->total + (is_cut && output->is_terminal ? TERMINAL_BYTES_MAX : LAST_BYTES_MAX);
    event_drop(&output->on_data);
    turn_cancel(&output->turn);
    if (output->fd < 0)
        return true;
    if (!output->piece)
        seek_more(output);
    else if (output->piece->has_come)
        turn_wait(&output->turn);
    else
        limit_wait(output);
    if (output->has_ended)
        end(output);
    return output->has_ended;
}

void output_done(struct output *output)
{
    event_drop(&output->on_data);
    event_drop(&output->patience);
    turn_cancel(&output->turn);
    drop_piece(output);
    background_close(&output->fd, 1);
    capture_done(&output->capture);
}

void outputs_leave(void)
{
    is_leaving = true;
    for (struct piece *piece = LIST_FIRST(&pieces), *next; piece; piece = next) {
        struct output *output = piece->output;
        next = LIST_NEXT(piece, link);
        if (piece->has_come) {
            relay(output, take_piece(output));
            free(piece);
        }
    }
}
