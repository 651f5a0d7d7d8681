#include "client/pump.h"

#include "proto/text.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define CHUNK_BYTES (64 * KIB)
#define FOREGROUND_CHECK_MSEC 100 /* nothing tells a running job that it now has the terminal */

bool in_background(int fd)
{
    pid_t foreground = tcgetpgrp(fd);

    return foreground > 0 && foreground != getpgrp();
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
    bool is_input = pump->from == STDIN_FILENO;
    ssize_t n = TEMP_FAILURE_RETRY(read(pump->from, chunk, MIN(most, sizeof(chunk))));
    int r = n < 0 ? -errno : 0;

    /* SIGTTIN is blocked, so a read from the background fails with EIO. */
    if (r == -EAGAIN || (r == -EIO && in_background(pump->from)))
        return true;
    if (n > 0) {
        pump->taken += n;
        r = pump->link ? send_input(pump, chunk, (size_t)n)
                       : write_until(pump->to, chunk, (size_t)n, is_input ? pump->stop : -1,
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
        if (in_background(pump->from))
            wait_for(-1, 0, pump->stop, FOREGROUND_CHECK_MSEC);
        else if (!move_chunk(pump, CHUNK_BYTES))
            break;
    }
    fd_close(&pump->to);
    return NULL;
}

/* It does not wait for end of file, in case a copy of the pipe has left the jail. */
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
    int r = pthread_create(&pump->thread, NULL,
                           pump->from == STDIN_FILENO ? pump_input : pump_output, pump);

    pump->running = r == 0;
    return r == 0 ? 0 : error_system(err, r, "cannot start a thread to relay a stream");
}

void pump_join(struct pump *pump)
{
    if (pump->running)
        pthread_join(pump->thread, NULL);
    pump->running = false;
}
