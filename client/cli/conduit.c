#include "client/cli/conduit.h"

#include "client/base/pump.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

int conduit_init(struct conduit *conduit)
{
    *conduit = (struct conduit){ .ends = { -1, -1 } };
    if (pipe2(conduit->ends, O_CLOEXEC) < 0)
        return -errno;
    fcntl(conduit->ends[0], F_SETPIPE_SZ, (int)MIB); /* a narrow one is only slower */
    conduit->room = MIN((size_t)fcntl(conduit->ends[0], F_GETPIPE_SZ), MIB);
    conduit->buffer = must(malloc(conduit->room));
    return 0;
}

void conduit_done(struct conduit *conduit)
{
    fd_close(&conduit->ends[0]);
    fd_close(&conduit->ends[1]);
    free(conduit->buffer);
}

ssize_t conduit_fill(struct conduit *conduit, int from, size_t most)
{
    most = MIN(most, conduit->room);
    for (;;) {
        ssize_t n = splice(from, NULL, conduit->ends[1], NULL, most, 0);
        if (n < 0 && errno == EINVAL && (n = read(from, conduit->buffer, most)) > 0)
            n = write(conduit->ends[1], conduit->buffer, (size_t)n);
        if (n >= 0 || (errno != EAGAIN && errno != EINTR))
            return n < 0 ? -errno : n;
        poll(&(struct pollfd){ .fd = from, .events = POLLIN }, 1, -1);
    }
}

/* Whatever stops the splicing, a plain write either copes with it or reports it. */
int conduit_empty(struct conduit *conduit, int to, size_t size)
{
    for (ssize_t n = 0; size > 0 && (n = splice(conduit->ends[0], NULL, to, NULL, size, 0)) > 0;)
        size -= (size_t)n;
    if (size > 0 && read(conduit->ends[0], conduit->buffer, size) != (ssize_t)size)
        return -EIO;
    return write_waiting(to, conduit->buffer, size);
}
