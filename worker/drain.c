/* A process that splices from a socket to its stdout keeps that pipe locked while it waits. The
 * resident must go on forking jobs, so a stream that has something to read gets a process of its
 * own, a drainer. Where there is no room for one, the session risks only its own next commands. */
#include "worker/drain.h"

#include "worker/base/jail.h"

#include <errno.h>
#include <linux/sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DRAINERS_MAX 32
#define DRAINERS_END POLLRDNORM /* the events of a source that is a drainer's pidfd */

void drain_add(struct sources *sources, int fd)
{
    if (fd < 0)
        return;
    sources->all = must(reallocarray(sources->all, sources->count + 1, sizeof(struct pollfd)));
    sources->all[sources->count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
}

/* Returns whether more may come. */
static bool discard(int fd)
{
    static char waste[64 * KIB];
    ssize_t n = read(fd, waste, sizeof(waste));

    return n > 0 || (n < 0 && errno == EAGAIN);
}

static bool start_drainer(struct pollfd *source)
{
    int pidfd = -1;
    struct clone_args args = { .flags = CLONE_PARENT | CLONE_PIDFD, .pidfd = (uintptr_t)&pidfd };
    pid_t pid = (pid_t)syscall(SYS_clone3, &args, sizeof(args));

    if (pid < 0)
        return false;
    if (pid == 0) {
        close_all_but(&source->fd, 1);
        if (setresuid(getuid(), geteuid(), getuid()) < 0) /* it needs no right to the cgroups */
            _exit(1);
        while (discard(source->fd))
            poll(source, 1, -1);
        _exit(0);
    }
    close(source->fd);
    *source = (struct pollfd){ .fd = pidfd, .events = DRAINERS_END };
    return true;
}

/* Returns whether the source stays. */
static bool attend(struct sources *sources, struct pollfd *source)
{
    if (source->events == DRAINERS_END) {
        sources->drainers--;
        return false;
    }
    if (source->revents != POLLIN) /* it has no writer left */
        return false;
    if (sources->drainers == DRAINERS_MAX || !start_drainer(source))
        return discard(source->fd);
    sources->drainers++;
    return true;
}

void drain_ready(struct sources *sources)
{
    for (size_t i = sources->count - 1; i > 0; i--) {
        struct pollfd *source = &sources->all[i];
        if (source->revents && !attend(sources, source)) {
            close(source->fd);
            *source = sources->all[--sources->count];
        }
    }
}
