#include "worker/session/closer.h"

#include "lib/base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

struct batch {
    int fds[CLOSER_FDS_MAX];
};

static int orders[2] = { -1, -1 };

static pid_t fork_with_same_descriptors(void)
{
    return (pid_t)syscall(SYS_clone, CLONE_FILES | CLONE_FS | SIGCHLD, 0, 0, 0, 0);
}

/* A process for each batch, so that one locked pipe delays no other job's end of input. */
static _Noreturn void serve(void)
{
    struct batch batch;

    signal(SIGCHLD, SIG_IGN);
    while (read(orders[0], &batch, sizeof(batch)) == sizeof(batch)) {
        pid_t pid = fork_with_same_descriptors();
        for (size_t i = 0; pid <= 0 && i < ARRAY_LEN(batch.fds); i++)
            fd_close(&batch.fds[i]);
        if (pid == 0)
            _exit(0);
    }
    _exit(1);
}

int closer_start(struct error *err)
{
    if (orders[0] >= 0)
        return 0;
    pid_t pid = pipe2(orders, O_CLOEXEC) < 0 || fcntl(orders[1], F_SETFL, O_NONBLOCK) < 0
                    ? -1
                    : fork_with_same_descriptors();
    if (pid == 0)
        serve();
    if (pid > 0)
        return 0;
    error_system(err, errno, "start a process for the session's pipes");
    fd_close(&orders[0]);
    fd_close(&orders[1]);
    return -err->code;
}

void closer_take(int *fds, size_t count)
{
    struct batch batch;
    bool has_any = false;

    for (size_t i = 0; i < ARRAY_LEN(batch.fds); i++) {
        batch.fds[i] = i < count ? fd_take(&fds[i]) : -1;
        has_any |= batch.fds[i] >= 0;
    }
    if (has_any && write(orders[1], &batch, sizeof(batch)) < 0)
        _exit(1); /* thousands wait already */
}
