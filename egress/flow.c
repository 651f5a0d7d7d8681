#include "egress/flow.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define SPLICES_A_TURN 16

/* What a pipe may hold. Wide ones are faster; few get one, to bound the kernel's memory. */
#define PIPE_BYTES (64 * KIB)
#define WIDE_PIPE_BYTES MIB
#define WIDE_PIPES 8

static unsigned wide_pipes;

/* A `work` function returns FINISHED, EV_READ or EV_WRITE to wait for that, or a negative errno. */
#define FINISHED 0

static void on_ready(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct flow *flow = data;
    int r = flow->work(flow);

    if (r == FINISHED) {
        flow->next(flow);
    } else if (r < 0) {
        flow->failed(flow, -r);
    } else {
        event_assign(flow->event, event_get_base(flow->event), r == EV_READ ? flow->from : flow->to,
                     (short)r, on_ready, flow);
        if (event_add(flow->event, NULL) < 0)
            flow->failed(flow, ENOMEM);
    }
}

void flow_init(struct flow *flow, struct event_base *base, struct connection *connection)
{
    flow->connection = connection;
    flow->from = flow->to = flow->pipe[0] = flow->pipe[1] = -1;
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

static void count(struct flow *flow, uint64_t *counter, ssize_t bytes)
{
    flow->moved = true;
    if (counter)
        *counter += (uint64_t)bytes;
}

/* What a `work` function returns when a system call has moved nothing. */
static int stalled(ssize_t result, int wait_for)
{
    if (result == 0)
        return -ENODATA;
    return errno == EAGAIN || errno == EINTR ? wait_for : -errno;
}

static int work_read(struct flow *flow)
{
    while (flow->size < flow->wanted) {
        ssize_t n = recv(flow->from, flow->in + flow->size, flow->wanted - flow->size, 0);

        if (n <= 0)
            return stalled(n, EV_READ);
        flow->size += (size_t)n;
        count(flow, flow->read_bytes, n);
    }
    return FINISHED;
}

static int work_read_line(struct flow *flow)
{
    while (flow->size == 0 || flow->in[flow->size - 1] != '\n') {
        char *end = flow->in + flow->size;

        if (flow->size == FLOW_LINE_BYTES)
            return -EMSGSIZE;
        ssize_t n = recv(flow->from, end, MIN(FLOW_LINE_BYTES - flow->size, KIB), MSG_PEEK);
        if (n <= 0)
            return stalled(n, EV_READ);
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

static int fill_pipe(struct flow *flow)
{
    if (flow->pipe[0] < 0 && pipe2(flow->pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;
    ssize_t n =
        splice(flow->from, NULL, flow->pipe[1], NULL,
               MIN(flow->wanted, flow->wide ? WIDE_PIPE_BYTES : PIPE_BYTES), SPLICE_F_NONBLOCK);
    if (n == 0 && flow->wanted == FLOW_ALL)
        flow->wanted = 0;
    else if (n <= 0)
        return stalled(n, EV_READ);
    if (flow->wanted != FLOW_ALL)
        flow->wanted -= (uint64_t)n;
    flow->piped = (size_t)n;
    if (!flow->wide && flow->piped == PIPE_BYTES && wide_pipes < WIDE_PIPES) {
        flow->wide = fcntl(flow->pipe[0], F_SETPIPE_SZ, (int)WIDE_PIPE_BYTES) >= 0;
        wide_pipes += flow->wide;
    }
    count(flow, flow->read_bytes, n);
    return FINISHED;
}

static int empty_pipe(struct flow *flow)
{
    while (flow->piped > 0) {
        ssize_t n = splice(flow->pipe[0], NULL, flow->to, NULL, flow->piped, SPLICE_F_NONBLOCK);

        if (n <= 0)
            return stalled(n, EV_WRITE);
        flow->piped -= (size_t)n;
        count(flow, flow->written_bytes, n);
    }
    return FINISHED;
}

static int work_copy(struct flow *flow)
{
    while (evbuffer_get_length(flow->out) > 0) {
        int n = evbuffer_write(flow->out, flow->to);

        if (n <= 0)
            return stalled(n, EV_WRITE);
        count(flow, flow->written_bytes, n);
    }
    for (int turn = 0;; turn++) {
        int r = empty_pipe(flow);

        if (r != FINISHED || flow->wanted == 0)
            return r;
        r = turn < SPLICES_A_TURN ? fill_pipe(flow) : EV_READ;
        if (r != FINISHED)
            return r;
    }
}

static int work_discard(struct flow *flow)
{
    ssize_t n = recv(flow->from, flow->in, FLOW_LINE_BYTES, 0);

    if (n < 0)
        return stalled(n, EV_READ);
    return n == 0 ? FINISHED : EV_READ;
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

void flow_discard(struct flow *flow, flow_step *next)
{
    begin(flow, work_discard, 0, next);
}
