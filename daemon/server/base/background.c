#include "daemon/server/base/background.h"

#include "lib/base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define FINISH_MSEC 5000

struct job {
    background_fn *work, *done;
    void *data;
    struct job *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct job *finished; /* under the lock */
static size_t pending;
static int wake_fd = -1;
static struct event *wake;

static void *run_job(void *data)
{
    struct job *job = data;

    job->work(job->data);
    pthread_mutex_lock(&lock);
    job->next = finished;
    finished = job;
    eventfd_write(wake_fd, 1);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void collect(evutil_socket_t fd, short what UNUSED, void *data UNUSED)
{
    eventfd_t count;

    eventfd_read(fd, &count);
    pthread_mutex_lock(&lock);
    struct job *job = finished;
    finished = NULL;
    pthread_mutex_unlock(&lock);

    for (struct job *next; job; job = next) {
        next = job->next;
        pending--;
        if (job->done)
            job->done(job->data);
        free(job);
    }
}

int background_init(struct event_base *base)
{
    wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0)
        return -errno;
    wake = must(event_new(base, wake_fd, EV_READ | EV_PERSIST, collect, NULL));
    return event_add(wake, NULL) < 0 ? -ENOMEM : 0;
}

void background_run(background_fn *work, background_fn *done, void *data)
{
    struct job *job = must_calloc(1, sizeof(*job));
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t all;

    *job = (struct job){ .work = work, .done = done, .data = data };
    pending++;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setsigmask_np(&attributes, &all);
    if (pthread_create(&thread, &attributes, run_job, job) != 0)
        run_job(job); /* out of threads: late is better than never */
    pthread_attr_destroy(&attributes);
}

void background_finish(void)
{
    struct pollfd ready = { .fd = wake_fd, .events = POLLIN };

    while (pending > 0 && (poll(&ready, 1, FINISH_MSEC) > 0))
        collect(wake_fd, 0, NULL);
}
