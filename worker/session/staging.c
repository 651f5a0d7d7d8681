#include "worker/session/staging.h"

#include "worker/init/supervise.h"

#include <errno.h>

static struct job *find_pending(void)
{
    struct job *job, *oldest = NULL;

    LIST_FOREACH (job, &jobs, link)
        if (job->news.report.stage.state == COUNT_PENDING)
            oldest = job;
    return oldest;
}

/* If the stagehand has died, its socket is readable, and the count is heard as missing. */
static void ask_next(struct staging *staging)
{
    const struct job *job = staging->counted_job ? NULL : find_pending();

    if (job) {
        staging->counted_job = job->news.number;
        stagehand_ask(staging->jail, HAND_COUNT);
    }
}

void staging_count(struct staging *staging, struct job *job)
{
    if (staging->jail->stagehand_fd < 0)
        return;
    job->news.report.stage.state = COUNT_PENDING;
    ask_next(staging);
}

int staging_wait_fd(const struct staging *staging)
{
    return staging->counted_job ? staging->jail->stagehand_fd : -1;
}

void staging_hear(struct staging *staging)
{
    struct job *job = job_find(staging->counted_job);
    struct stage_counts counts;

    stagehand_hear_counts(staging->jail, &counts);
    staging->counted_job = 0;
    if (job) {
        job->news.report.stage = counts;
        job_tell(job);
    }
    ask_next(staging);
}

static void settle(struct staging *staging)
{
    while (staging->counted_job)
        staging_hear(staging);
}

void staging_leave(struct staging *staging)
{
    if (!staging->has_left)
        staging->has_left = stagehand_ask(staging->jail, HAND_LEAVE);
}

int staging_return(struct staging *staging, struct error *err)
{
    AUTO_MESSAGE struct message answer = { 0 };

    if (!staging->has_left)
        return 0;
    settle(staging);
    if (!stagehand_ask(staging->jail, HAND_RETURN) ||
        message_receive_small(staging->jail->stagehand_fd, &answer) < 0 ||
        !message_read(&answer, err, sizeof(*err)))
        return error_set(err, EIO, "the session has lost its stage; open another with it");
    if (err->code != 0)
        return -err->code;
    staging->has_left = false;
    int r = message_send(staging->jail->link_fd, RESIDENT_RENEW, NULL, 0, NULL, 0);
    return r < 0 ? error_system(err, -r, "renew the resident") : 0;
}

void staging_end(struct staging *staging, struct stage_counts *ret_counts)
{
    settle(staging);
    if (stagehand_ask(staging->jail, HAND_END))
        stagehand_hear_counts(staging->jail, ret_counts);
}
