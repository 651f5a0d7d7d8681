#include "client/base/pump.h"

#include "lib/text/text.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#define CHUNK_BYTES (64 * KIB)
#define RECHECK_MSEC 100 /* for what has no event, such as getting the terminal back */

bool in_background(int fd)
{
    pid_t foreground = tcgetpgrp(fd);

    return foreground > 0 && foreground != getpgrp();
}

/* The pump cannot tell whether the tool wants input, so it leaves the terminal to another job, and
 * to a pager further down the pipeline that has turned line editing off. */
static bool is_for_others(const struct pump *pump)
{
    struct termios modes;

    return in_background(pump->from) ||
           (!pump->link && tcgetattr(pump->from, &modes) == 0 && !(modes.c_lflag & ICANON));
}

/* Returns false once `stop` (which may be -1) is readable. */
static bool wait_for(int fd, short events, int stop, int timeout_msec)
{
    struct pollfd watched[] = { { .fd = fd, .events = events }, { .fd = stop, .events = POLLIN } };

    return TEMP_FAILURE_RETRY(poll(watched, 2, timeout_msec)) >= 0 && !watched[1].revents;
}

static int write_until(int fd, const char *data, size_t size, int stop, int64_t *written)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = TEMP_FAILURE_RETRY(write(fd, data + done, size - done));
        if (n < 0 && errno != EAGAIN)
            return -errno;
        if (n < 0 && !wait_for(fd, POLLOUT, stop, -1))
            return -EPIPE;
        done += (size_t)MAX(n, 0);
        *written += MAX(n, 0);
    }
    return 0;
}

int write_waiting(int fd, const char *data, size_t size)
{
    int64_t written = 0;

    return write_until(fd, data, size, -1, &written);
}

static int send_input(struct pump *pump, const char *data, size_t size)
{
    AUTO_FREE char *encoded = base64_encode(data, size);
    json_auto_t *input = must(json_pack("{s:s, s:s}", "id", pump->id, "base64", encoded));
    json_auto_t *reply = NULL;
    struct error err;

    if (link_call(pump->link, "Input", input, &reply, &err) < 0)
        return -EPIPE; /* the call or the supervisor has ended, as the main thread will learn */
    return json_is_true(json_object_get(reply, "open")) ? 0 : -EPIPE;
}

/* Moves at most `most` bytes. Returns false when the stream is over. */
static bool move_chunk(struct pump *pump, size_t most)
{
    char chunk[CHUNK_BYTES];
    ssize_t n = read(pump->from, chunk, MIN(most, sizeof(chunk)));
    int r = n < 0 ? -errno : 0;

    /* SIGTTIN is blocked, so a read from the background fails with EIO. */
    if (r == -EAGAIN || r == -EINTR || (r == -EIO && in_background(pump->from)))
        return true;
    if (n > 0) {
        pump->taken += n;
        if (!pump->is_input)
            excerpt_add(&pump->excerpt, chunk, (size_t)n);
        r = pump->link ? send_input(pump, chunk, (size_t)n)
                       : write_until(pump->to, chunk, (size_t)n, pump->is_input ? pump->stop : -1,
                                     &pump->delivered);
    }
    if (r != -EPIPE && r != -ECONNRESET)
        pump->error = -r;
    return n > 0 && r == 0;
}

static void *pump_input(void *argument)
{
    struct pump *pump = argument;

    while (wait_for(pump->from, POLLIN, pump->stop, -1)) {
        if (is_for_others(pump))
            wait_for(-1, 0, pump->stop, RECHECK_MSEC);
        else if (!move_chunk(pump, CHUNK_BYTES))
            break;
    }
    fd_close(&pump->to);
    return NULL;
}

/* It does not wait for end of file, in case a copy of the pipe has left the jail. It copies: a
 * splice could hold the caller's pipe while it waits for one that the tool keeps locked. */
static void *pump_output(void *argument)
{
    struct pump *pump = argument;
    bool open = true;
    int left = 0;

    while (open && wait_for(pump->from, POLLIN, pump->stop, -1))
        open = move_chunk(pump, CHUNK_BYTES);
    if (open && ioctl(pump->from, FIONREAD, &left) == 0)
        for (int64_t end = pump->taken + left; open && pump->taken < end;)
            open = move_chunk(pump, (size_t)(end - pump->taken));
    fd_close(&pump->from); /* a tool that writes on gets SIGPIPE */
    return NULL;
}

int pump_start(struct pump *pump, struct error *err)
{
    int r = pthread_create(&pump->thread, NULL, pump->is_input ? pump_input : pump_output, pump);

    pump->running = r == 0;
    return r == 0 ? 0 : error_system(err, r, "cannot start a thread to relay a stream");
}

static void wake(UNUSED int number)
{
}

/* A read can block after all, if another process took the input first. A signal ends it. */
static void join_input(pthread_t thread)
{
    for (;;) {
        uint64_t usec = realtime_usec() + RECHECK_MSEC * USEC_PER_MSEC;
        struct timespec until = { usec / USEC_PER_SEC, usec % USEC_PER_SEC * 1000 };
        if (pthread_timedjoin_np(thread, NULL, &until) != ETIMEDOUT)
            return;
        sigaction(SIGURG, &(struct sigaction){ .sa_handler = wake }, NULL);
        pthread_kill(thread, SIGURG);
    }
}

void pump_join(struct pump *pump)
{
    if (pump->running && pump->is_input)
        join_input(pump->thread);
    else if (pump->running)
        pthread_join(pump->thread, NULL);
    pump->running = false;
}
