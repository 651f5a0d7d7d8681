#include "daemon/server/base/background.h"

#include <pthread.h>
#include <stdlib.h>

#define FINISH_MSEC 5000

struct job {
    background_fn *work, *done;
    void *data;
    struct mailbox *mailbox;
};

static _Thread_local size_t pending;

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

static void *run_job(void *data)
{
    struct job *job = data;

    job->work(job->data);
    mailbox_post(job->mailbox, finish_job, job);
    return NULL;
}

void background_run(background_fn *work, background_fn *done, void *data)
{
    struct job *job = must_calloc(1, sizeof(*job));

    *job = (struct job){ work, done, data, loop_mailbox };
    pending++;
    if (background_start_thread(run_job, job) < 0)
        run_job(job); /* out of threads: late is better than never */
}

void background_finish(void)
{
    while (pending > 0 && mailbox_wait(loop_mailbox, FINISH_MSEC))
        ;
}
