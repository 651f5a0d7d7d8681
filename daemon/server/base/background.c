#include "daemon/server/base/background.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <time.h>

#define FINISH_MSEC 5000
#define IDLE_SEC 1 /* a thread waits so long for more work, since a new one takes longer */

struct job {
    background_fn *work, *done;
    void *data;
    struct mailbox *mailbox;
};

struct idler {
    sem_t wake;
    struct job *job;
    LIST_ENTRY(idler) link;
};

static _Thread_local size_t pending;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, idler) idlers; /* under the lock; the latest first, so that the others end */

int background_start_thread(void *(*run)(void *data), void *data)
{
    pthread_t thread;
    int r = pthread_create(&thread, NULL, run, data);

    return r == 0 ? -pthread_detach(thread) : -r;
}

static void finish_job(void *data)
{
    AUTO_FREE struct job *job = data;

    pending--;
    if (job->done)
        job->done(job->data);
}

/* The thread counts as idle before its loop hears, which may have the next job at once. */
static struct job *trade(struct job *finished)
{
    struct idler self = { 0 };
    struct timespec until;

    sem_init(&self.wake, 0, 0);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&idlers, &self, link);
    pthread_mutex_unlock(&lock);
    mailbox_post(finished->mailbox, finish_job, finished);

    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += IDLE_SEC;
    if (sem_clockwait(&self.wake, CLOCK_MONOTONIC, &until) == 0)
        return self.job;
    pthread_mutex_lock(&lock);
    struct job *late = self.job;
    if (!late)
        LIST_REMOVE(&self, link);
    pthread_mutex_unlock(&lock);
    while (late && sem_wait(&self.wake) < 0)
        ;
    return late;
}

static void *run_jobs(void *first)
{
    for (struct job *job = first; job; job = trade(job))
        job->work(job->data);
    return NULL;
}

static bool give_to_idler(struct job *job)
{
    pthread_mutex_lock(&lock);
    struct idler *idler = LIST_FIRST(&idlers);
    if (idler) {
        LIST_REMOVE(idler, link);
        idler->job = job;
    }
    pthread_mutex_unlock(&lock);
    if (idler)
        sem_post(&idler->wake);
    return idler != NULL;
}

void background_run(background_fn *work, background_fn *done, void *data)
{
    struct job *job = must_calloc(1, sizeof(*job));

    *job = (struct job){ work, done, data, loop_mailbox };
    pending++;
    if (give_to_idler(job) || background_start_thread(run_jobs, job) == 0)
        return;
    work(data); /* out of threads: late is better than never */
    mailbox_post(loop_mailbox, finish_job, job);
}

static void close_all(void *fds)
{
    for (int *fd = fds; *fd >= 0; fd++)
        fd_close(fd);
}

void background_close(int *fds, size_t count)
{
    int *taken = must_calloc(count + 1, sizeof(*taken));
    size_t open = 0;

    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0)
            taken[open++] = fd_take(&fds[i]);
    taken[open] = -1;
    if (open > 0)
        background_run(close_all, free, taken);
    else
        free(taken);
}

bool background_wait(int msec)
{
    while (pending > 0 && mailbox_wait(loop_mailbox, msec))
        ;
    return pending == 0;
}

void background_finish(void)
{
    background_wait(FINISH_MSEC);
}
