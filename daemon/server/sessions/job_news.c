/* What pid 1 and the kernel tell of a session's jobs. */
#include "daemon/server/sessions/job.h"

#include <errno.h>

static void tell(struct job *job, enum jail_event event)
{
    if (job->tell && !job->has_ended) {
        job->has_ended = event == JAIL_FAILED || event == JAIL_ENDED;
        job->tell(job->owner, event);
    }
}

static struct job *find(const struct session *session, uint64_t number)
{
    struct job *job;

    LIST_FOREACH (job, &session->jobs, link)
        if (job->number == number)
            break;
    return job;
}

static void fail(struct job *job, const struct failure *failure)
{
    job->failure = *failure;
    job->failure.error.message[sizeof(job->failure.error.message) - 1] = '\0';
    job->facts.may_have_run = false;
    if (job == job->session->spare)
        job_release(job);
    tell(job, JAIL_FAILED);
}

void job_lose(struct job *job, const char *cause)
{
    struct failure failure = { .kind = FAILURE_REFUSED };

    job->phase = JOB_EMPTY;
    job->is_unheard = false;
    error_set(&failure.error, ESRCH, "the command could not start, since %s", cause);
    error_of_kind(&failure.error, ERROR_NO_SESSION);
    job->facts.report.lost_session |= !job->facts.has_report;
    if (job->facts.may_have_run)
        tell(job, JAIL_ENDED);
    else
        fail(job, &failure);
}

static void start(struct job *job, const struct job_news *news, struct message *message)
{
    int *streams = news->has_terminal ? job->terminal : job->pipes;

    job->has_started = true;
    for (size_t i = 0; job->tell && i < (news->has_terminal ? 2 : 3); i++)
        streams[i] = fd_take(&message->fds[i]);
    tell(job, JAIL_STARTED);
}

static bool has_overrun(const struct job *job, const struct exit_report *report)
{
    return report->over_memory || report->over_tasks || report->unwatchable || report->over_disk ||
           report->store_full ||
           (job->phase == JOB_EXITED &&
            cgroup_read_number(job->leaf->fd, "memory.events", "oom_kill") > 0);
}

static void take_news(struct job *job, const struct job_news *news, struct message *message)
{
    struct failure unsent = { .kind = FAILURE_SETUP };

    job->is_unheard = false;
    if (news->phase == JOB_WAITING) { /* recalled */
        job->phase = job->is_released ? JOB_EMPTY : JOB_WAITING;
        error_set(&unsent.error, EIO, "the supervisor was replaced before the command had started");
        fail(job, &unsent);
        return;
    }
    job->phase = news->phase;
    if (news->has_failed) {
        fail(job, &news->failure);
        return;
    }
    if (news->phase >= JOB_RUNNING && !job->has_started)
        start(job, news, message);
    if (!job->has_ended)
        job->facts.report = news->report;
    job->facts.has_report = news->phase >= JOB_EXITED;
    job->facts.knows_memory = job->session->jail->facts.knows_memory;
    if (news->phase != JOB_EMPTY &&
        (has_overrun(job, &news->report) || (job->must_empty && news->phase == JOB_EXITED)))
        job_kill(job);
    if (news->report.stage.state == COUNT_PENDING)
        return;
    if (news->phase == JOB_EMPTY || (news->phase == JOB_EXITED && !job->must_empty))
        tell(job, JAIL_ENDED);
}

static void take_memory(struct session *session, const struct memory_news *news)
{
    struct job *job = find(session, news->number);

    session->jail->facts.knows_memory = true;
    session->jail->facts.memory = news->whole;
    session->own_memory = news->rest;
    if (job)
        job->facts.memory = news->of_job;
}

/* What an earlier server had no command for: a spare, an errand, or background processes. */
static struct job *adopt_unowned(struct session *session, uint64_t number)
{
    struct job *job = session->is_recalling ? job_adopt(session, number) : NULL;

    if (job)
        job_release(job);
    if (job && session->state != SESSION_OPEN)
        job_terminate(job);
    return job;
}

static bool is_known(void *session, uint64_t number)
{
    return find(session, number) != NULL;
}

static void end_recall(struct session *session)
{
    struct job *job;

    session->is_recalling = false;
    /* A job's cgroup is made before pid 1 hears of the job, and removed after it has forgotten. */
    leaf_sweep_jobs(session->jail->leaf, is_known, session);
    if (session->jail->denials.on_denial)
        event_add(session->jail->denials.on_denial, NULL);
    LIST_FOREACH (job, &session->jobs, link)
        if (job->is_unheard)
            job_lose(job, "the supervisor was replaced");
}

static void take_readings(const struct session *session, const struct message *message)
{
    struct job *job;

    LIST_FOREACH (job, &session->jobs, link)
        leaf_take_readings(job->leaf, message);
}

void jobs_hear(struct jail *jail, struct message *message, bool has_lost_fds)
{
    struct session *session = jail->owner;
    struct memory_news memory;
    struct job_news news;
    uint64_t mark;

    if (message->type == METER_READINGS) {
        take_readings(session, message);
        return;
    }
    if (message->type == JOB_RECALL_BEGUN && message_read(message, &mark, sizeof(mark)) &&
        mark != 0 && mark == session->recall_mark) {
        session->recall_mark = 0;
        session->is_recalling = true;
    } else if (session->recall_mark != 0) {
        return;
    } else if (message->type == JOB_MEMORY && message_read(message, &memory, sizeof(memory))) {
        take_memory(session, &memory);
        return;
    } else if (message->type == JOB_RECALL_ENDED) {
        end_recall(session);
    } else if (message->type == JOB_NEWS && message_read(message, &news, sizeof(news)) &&
               news.phase <= JOB_EMPTY) {
        struct job *job = find(session, news.number);
        if (!job && !(job = adopt_unowned(session, news.number)))
            return;
        if (has_lost_fds && job->tell) {
            job->failure.kind = FAILURE_SETUP;
            error_set(&job->failure.error, EIO, "the supervisor is out of descriptors");
            job->tell(job->owner, JAIL_FAILED);
        }
        take_news(job, &news, message);
    }
    session_wake(session);
}

struct denial_counts *jobs_route_denial(void *data, pid_t thread)
{
    struct session *session = data;
    struct job *job = session->last_denied;

    if (!job || !leaf_has_thread(job->leaf, thread))
        LIST_FOREACH (job, &session->jobs, link)
            if (job->phase != JOB_EMPTY && leaf_has_thread(job->leaf, thread))
                break;
    session->last_denied = job;
    return job && !job->has_ended ? job->denials : &session->saved.session->result.denials;
}

/* A thread that is in no job has died meanwhile, or is the resident, which then waits for good. */
void jobs_on_forbidden(void *data)
{
    struct session *session = data;
    struct job *job = session->last_denied;

    if (!job)
        return;
    job_kill(job);
    tell(job, JAIL_FORBIDDEN);
}
