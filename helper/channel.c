#include "helper/channel.h"

#include "helper/errands.h"
#include "lib/base/fds.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

/* After a read or write that failed: whether to try again. */
static bool await(int fd, short events)
{
    if (errno == EAGAIN && poll(&(struct pollfd){ .fd = fd, .events = events }, 1, -1) >= 0)
        return true;
    return errno == EINTR;
}

int channel_begin(int fd)
{
    static const char reply[] = "{\"parameters\":{}}";

    if (fcntl(STDOUT_FILENO, F_SETFL, O_NONBLOCK | HELPER_BEGUN_FLAG) < 0 ||
        setsockopt(STDOUT_FILENO, SOL_SOCKET, SO_SNDBUF, &(int){ CHANNEL_CHUNK }, sizeof(int)) < 0)
        return -errno;
    ssize_t n;
    while ((n = fds_send(STDOUT_FILENO, &(struct iovec){ (void *)reply, sizeof(reply) }, 1, &fd,
                         fd >= 0, 0)) < 0)
        if (!await(STDOUT_FILENO, POLLOUT))
            return -HELPER_BROKEN_OFF;
    return channel_write(reply + n, sizeof(reply) - (size_t)n);
}

int channel_write(const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = write(STDOUT_FILENO, (const char *)data + done, size - done);
        if (n >= 0)
            done += (size_t)n;
        else if (!await(STDOUT_FILENO, POLLOUT))
            return -HELPER_BROKEN_OFF;
    }
    return 0;
}

ssize_t channel_read(void *data, size_t size)
{
    for (;;) {
        ssize_t n = read(STDIN_FILENO, data, size);
        if (n > 0)
            return n;
        if (n == 0 || !await(STDIN_FILENO, POLLIN))
            return -HELPER_BROKEN_OFF;
    }
}
