#include "egress/flow.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define SPLICES_A_TURN 16
#define PIECE_BYTES (128 * KIB) /* of payload that passes through this process, in one turn */

/* What a pipe may hold. Wide ones are faster; few get one, to bound the kernel's memory. */
#define PIPE_BYTES (64 * KIB)
#define WIDE_PIPE_BYTES MIB
#define WIDE_PIPES 8

static unsigned wide_pipes;

/* A `work` function returns FINISHED, UNFINISHED to go on after the others have had a turn, EV_READ
 * or EV_WRITE to wait for that on `awaited_fd`, or a negative errno. */
#define FINISHED 0
#define UNFINISHED EV_TIMEOUT

static void on_ready(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct flow *flow = data;
    int r = flow->work(flow);

    if (r == FINISHED) {
        flow->next(flow);
    } else if (r < 0) {
        flow->failed(flow, -r);
    } else if (r == UNFINISHED) {
        event_active(flow->event, EV_TIMEOUT, 0);
    } else {
        event_assign(flow->event, event_get_base(flow->event), flow->awaited_fd, (short)r, on_ready,
                     flow);
        if (event_add(flow->event, NULL) < 0)
            flow->failed(flow, ENOMEM);
    }
}

void flow_init(struct flow *flow, struct event_base *base, struct connection *connection)
{
    flow->connection = connection;
    flow->pipe[0] = flow->pipe[1] = -1;
    flow->out = must(evbuffer_new());
    flow->event = must(event_new(base, -1, 0, on_ready, flow));
}

void flow_done(struct flow *flow)
{
    wide_pipes -= flow->wide;
    event_free(flow->event);
    evbuffer_free(flow->out);
    fd_close(&flow->pipe[0]);
    fd_close(&flow->pipe[1]);
}

void flow_stop(struct flow *flow)
{
    event_del(flow->event);
}

static void begin(struct flow *flow, int (*work)(struct flow *), uint64_t wanted, flow_step *next)
{
    flow_stop(flow);
    flow->work = work;
    flow->wanted = wanted;
    flow->next = next;
    event_active(flow->event, EV_TIMEOUT, 0);
}

/* What a `work` function returns when `leg` has moved nothing. */
static int stalled(struct flow *flow, const struct leg *leg, ssize_t result)
{
    flow->awaited_fd = leg->fd;
    if (result == LEG_READABLE || result == LEG_WRITABLE)
        return result == LEG_READABLE ? EV_READ : EV_WRITE;
    return result == 0 ? -ENODATA : (int)result;
}

/* The same after a system call of our own. */
static int stalled_call(struct flow *flow, const struct leg *leg, ssize_t result, int wait_for)
{
    if (result < 0)
        result = errno == EAGAIN || errno == EINTR ? wait_for : -errno;
    return stalled(flow, leg, result);
}

static int work_read(struct flow *flow)
{
    while (flow->size < flow->wanted) {
        ssize_t n = leg_read(flow->from, flow->in + flow->size, flow->wanted - flow->size);

        if (n <= 0)
            return stalled(flow, flow->from, n);
        flow->size += (size_t)n;
        flow->moved = true;
    }
    return FINISHED;
}

static int work_read_line(struct flow *flow)
{
    while (flow->size == 0 || flow->in[flow->size - 1] != '\n') {
        char *end = flow->in + flow->size;

        if (flow->size == FLOW_LINE_BYTES)
            return -EMSGSIZE;
        ssize_t n = leg_peek(flow->from, end, MIN(FLOW_LINE_BYTES - flow->size, KIB));
        if (n <= 0)
            return stalled(flow, flow->from, n);
        const char *newline = memchr(end, '\n', (size_t)n);
        flow->wanted = flow->size + (size_t)(newline ? newline + 1 - end : n);
        int r = work_read(flow);
        if (r != FINISHED)
            return r;
    }
    flow->size -= flow->size > 1 && flow->in[flow->size - 2] == '\r' ? 2 : 1;
    flow->in[flow->size] = '\0';
    return FINISHED;
}

static int work_peek(struct flow *flow)
{
    ssize_t n = leg_peek(flow->from, flow->in, 1);

    return n > 0 ? FINISHED : stalled(flow, flow->from, n);
}

static int work_shake_hands(struct flow *flow)
{
    int r = leg_shake_hands(flow->from);

    return r == 0 ? FINISHED : stalled(flow, flow->from, r);
}

static void note_read(struct flow *flow, size_t size)
{
    flow->moved = flow->has_read = true;
    if (flow->wanted != FLOW_ALL)
        flow->wanted -= size;
    else if (size == 0)
        flow->wanted = 0;
}

static int fill_pipe(struct flow *flow)
{
    if (flow->pipe[0] < 0 && pipe2(flow->pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;
    ssize_t n =
        splice(flow->from->fd, NULL, flow->pipe[1], NULL,
               MIN(flow->wanted, flow->wide ? WIDE_PIPE_BYTES : PIPE_BYTES), SPLICE_F_NONBLOCK);
    if (n < 0 || (n == 0 && flow->wanted != FLOW_ALL))
        return stalled_call(flow, flow->from, n, LEG_READABLE);
    flow->piped = (size_t)n;
    note_read(flow, flow->piped);
    leg_count(flow->from, 0, flow->piped);
    if (!flow->wide && flow->piped == PIPE_BYTES && wide_pipes < WIDE_PIPES) {
        flow->wide = fcntl(flow->pipe[0], F_SETPIPE_SZ, (int)WIDE_PIPE_BYTES) >= 0;
        wide_pipes += flow->wide;
    }
    return FINISHED;
}

static int empty_pipe(struct flow *flow)
{
    while (flow->piped > 0) {
        ssize_t n = splice(flow->pipe[0], NULL, flow->to->fd, NULL, flow->piped, SPLICE_F_NONBLOCK);

        if (n <= 0)
            return stalled_call(flow, flow->to, n, LEG_WRITABLE);
        flow->piped -= (size_t)n;
        flow->moved = true;
        leg_count(flow->to, (size_t)n, 0);
    }
    return FINISHED;
}

static int splice_payload(struct flow *flow)
{
    for (int turn = 0;; turn++) {
        int r = empty_pipe(flow);

        if (r != FINISHED || flow->wanted == 0)
            return r;
        r = turn < SPLICES_A_TURN ? fill_pipe(flow) : stalled(flow, flow->from, LEG_READABLE);
        if (r != FINISHED)
            return r;
    }
}

static void add_scrubbed(struct flow *flow, struct evbuffer *scrubbed)
{
    if (flow->wrap && evbuffer_get_length(scrubbed) > 0)
        flow->wrap(scrubbed, flow->out);
    else
        evbuffer_add_buffer(flow->out, scrubbed);
    evbuffer_free(scrubbed);
}

void flow_flush_scrub(struct flow *flow)
{
    struct evbuffer *scrubbed = must(evbuffer_new());

    scrub_flush(flow->scrub, scrubbed);
    add_scrubbed(flow, scrubbed);
}

/* What stops it after the first byte is met again in the next turn. */
static int read_payload(struct flow *flow)
{
    static char piece[PIECE_BYTES];
    size_t size = 0, most = MIN(flow->wanted, sizeof(piece));
    ssize_t n = 0;

    while (size < most && (n = leg_read(flow->from, piece + size, most - size)) > 0)
        size += (size_t)n;
    if (size == 0 && (n < 0 || flow->wanted != FLOW_ALL))
        return stalled(flow, flow->from, n);
    note_read(flow, size);
    if (flow->scrub) {
        struct evbuffer *scrubbed = must(evbuffer_new());
        scrub_pass(flow->scrub, piece, size, scrubbed);
        add_scrubbed(flow, scrubbed);
    } else {
        evbuffer_add(flow->out, piece, size);
    }
    return UNFINISHED;
}

static int send_out(struct flow *flow)
{
    for (size_t left; (left = evbuffer_get_length(flow->out)) > 0;) {
        size_t size = MAX(evbuffer_get_contiguous_space(flow->out), MIN(left, KIB));
        ssize_t n = leg_write(flow->to, evbuffer_pullup(flow->out, (ssize_t)size), size);

        if (n <= 0)
            return stalled(flow, flow->to, n);
        evbuffer_drain(flow->out, (size_t)n);
        flow->moved = true;
    }
    int r = leg_flush(flow->to);
    return r == 0 ? FINISHED : stalled(flow, flow->to, r);
}

static int work_copy(struct flow *flow)
{
    int r = send_out(flow);

    if (r != FINISHED)
        return r;
    if (!flow->scrub && !flow->from->tls && !flow->to->tls)
        return splice_payload(flow);
    return flow->wanted == 0 ? FINISHED : read_payload(flow);
}

static int work_discard(struct flow *flow)
{
    ssize_t n = recv(flow->from->fd, flow->in, FLOW_LINE_BYTES, 0);

    if (n < 0)
        return stalled_call(flow, flow->from, n, LEG_READABLE);
    return n == 0 ? FINISHED : stalled(flow, flow->from, LEG_READABLE);
}

void flow_read(struct flow *flow, size_t size, flow_step *next)
{
    begin(flow, work_read, MIN(size, FLOW_LINE_BYTES), next);
}

void flow_read_line(struct flow *flow, flow_step *next)
{
    begin(flow, work_read_line, 0, next);
}

void flow_copy(struct flow *flow, uint64_t size, flow_step *next)
{
    begin(flow, work_copy, size, next);
}

void flow_peek(struct flow *flow, flow_step *next)
{
    begin(flow, work_peek, 0, next);
}

void flow_shake_hands(struct flow *flow, flow_step *next)
{
    begin(flow, work_shake_hands, 0, next);
}

void flow_discard(struct flow *flow, flow_step *next)
{
    begin(flow, work_discard, 0, next);
}
