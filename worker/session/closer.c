#include "worker/session/closer.h"

#include "lib/base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

struct batch {
    int fds[CLOSER_FDS_MAX];
};

static int orders[2] = { -1, -1 };

static void *close_batch(void *data)
{
    AUTO_FREE struct batch *batch = data;

    for (size_t i = 0; i < ARRAY_LEN(batch->fds); i++)
        fd_close(&batch->fds[i]);
    return NULL;
}

/* A thread for each batch, so that one locked pipe delays no other job's end of input. */
static _Noreturn void serve(void)
{
    for (;;) {
        struct batch *batch = must(malloc(sizeof(*batch)));
        pthread_t thread;
        if (read(orders[0], batch, sizeof(*batch)) != sizeof(*batch))
            _exit(1);
        if (pthread_create(&thread, NULL, close_batch, batch) == 0)
            pthread_detach(thread);
        else
            close_batch(batch);
    }
}

int closer_start(struct error *err)
{
    if (orders[0] >= 0)
        return 0;
    pid_t pid = pipe2(orders, O_CLOEXEC) < 0 || fcntl(orders[1], F_SETFL, O_NONBLOCK) < 0
                    ? -1
                    : (pid_t)syscall(SYS_clone, CLONE_FILES | CLONE_FS | SIGCHLD, 0, 0, 0, 0);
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
