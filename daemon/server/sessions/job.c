/* Jobs are made, ordered about and freed here. job_news.c has what comes back. */
#include "daemon/server/sessions/job.h"

#include "daemon/server/base/background.h"
#include "daemon/server/base/log.h"
#include "daemon/server/sessions/orders.h"
#include "proto/platform.h"

#include <errno.h>
#include <stdlib.h>

#define RETRY_USEC (10 * USEC_PER_MSEC)

static void send_order(struct job *job, enum job_message_type type)
{
    orders_send(job->session, type, (struct job_order){ .number = job->number }, NULL, NULL);
}

static struct job *job_new(struct session *session, uint64_t number, struct leaf *leaf)
{
    struct job *job = must_calloc(1, sizeof(*job));

    *job = (struct job){ .session = session,
                         .number = number,
                         .leaf = leaf,
                         .pipes = { -1, -1, -1 },
                         .terminal = { -1, -1 },
                         .facts = { .confined = true,
                                    .confinement = session->saved.session->confinement },
                         .denials = &session->saved.session->result.denials };
    leaf_connect(leaf, session->jail->control_fd, number);
    LIST_INSERT_HEAD(&session->jobs, job, link);
    session->job_count++;
    return job;
}

static void close_streams(struct job *job)
{
    background_close(job->pipes, ARRAY_LEN(job->pipes));
    for (size_t i = 0; i < ARRAY_LEN(job->terminal); i++)
        fd_close(&job->terminal[i]);
}

static void job_free(struct job *job)
{
    struct session *session = job->session;

    if (session->last_denied == job)
        session->last_denied = NULL;
    orders_forget(session, JOB_FORK, job->number);
    LIST_REMOVE(job, link);
    session->job_count--;
    close_streams(job);
    leaf_free(job->leaf);
    free(job);
}

static struct job *order_job(struct session *session, struct error *err)
{
    uint64_t number = ++session->saved.session->last_job;
    struct leaf *leaf;

    if (session->job_count >= JOBS_MAX) {
        error_set(
            err, EAGAIN,
            "the session has %d commands, transfers and connections that still have processes",
            JOBS_MAX);
        return NULL;
    }
    if (leaf_new_job(session->jail->leaf, number, &leaf, err) < 0)
        return NULL;
    orders_send(session, JOB_FORK, (struct job_order){ .number = number }, NULL,
                (int[]){ leaf->fd, -1, -1 });
    return job_new(session, number, leaf);
}

/* The same bounds as a budget's: see budgets.c. */
static int64_t sessions_count(const struct job *job, const char *file, const char *key)
{
    return cgroup_read_number(job->session->jail->leaf->fd, file, key);
}

static void watch_budgets(struct job *job)
{
    budgets_watch(&job->budgets, job->session->permit->tenant);
    job->sessions_ooms = sessions_count(job, "memory.events.local", "oom");
    job->sessions_refused_forks = sessions_count(job, "pids.events.local", "max");
}

int job_take(struct session *session, const struct limits *limits, struct job **ret_job,
             struct error *err)
{
    if (session_check_ready(session, err) < 0)
        return -err->code;
    struct job *job = session->spare ? session->spare : order_job(session, err);
    if (!job)
        return -err->code;
    session->spare = NULL;
    session->wants_spare = true;
    if (limits && leaf_narrow(job->leaf, limits, &session->permit->limits, err) < 0) {
        job_release(job);
        return -err->code;
    }
    if (limits)
        watch_budgets(job);
    *ret_job = job;
    return 0;
}

struct job *job_adopt(struct session *session, uint64_t number)
{
    AUTO_FREE char *kind = must_printf("%s/job", session->jail->leaf->name);
    struct error err;
    struct leaf *leaf = leaf_adopt(session->permit->tenant, kind, number, &err);

    if (!leaf || leaf_open(leaf, &err) < 0) {
        log_line(LOG_ERR, "a session cannot go on: %s", err.message);
        session->has_unwatched_job = true;
        session_wake(session);
    }
    if (!leaf)
        return NULL;
    struct job *job = job_new(session, number, leaf);
    job->phase = JOB_STARTING;
    job->is_unheard = job->facts.may_have_run = true;
    watch_budgets(job);
    return job;
}

void job_run(struct job *job, struct job_order order, const struct pack *command,
             const int *passed_fds)
{
    order.number = job->number;
    orders_send(job->session, JOB_COMMAND, order, command, passed_fds);
    job->phase = JOB_STARTING;
    job->facts.may_have_run = true;
}

int job_signal(struct job *job, int number)
{
    if (!orders_flush(job->session))
        return -EAGAIN;
    orders_send(job->session, JOB_SIGNAL,
                (struct job_order){ .number = job->number, .signal = number }, NULL, NULL);
    return 0;
}

void job_terminate(struct job *job)
{
    job->must_empty |= job->tell != NULL;
    send_order(job, JOB_TERMINATE);
}

/* One that is not running yet may not even have been forked. */
void job_kill(struct job *job)
{
    if (job->phase < JOB_RUNNING && !job->must_empty)
        send_order(job, JOB_TERMINATE);
    job->must_empty = true;
    job->must_kill = leaf_kill(job->leaf) < 0;
    if (!job->must_kill)
        return;
    if (job->session->has_unwatched_job) /* the session is ending anyway */
        jail_kill(job->session->jail);
    timer_set(job->session->turn, RETRY_USEC);
}

void job_end_input(struct job *job)
{
    send_order(job, JOB_END_INPUT);
}

/* The session's limits are the nearest budget above a job. */
void job_close(struct job *job, const struct limits *limits)
{
    struct jail_facts *facts = &job->facts;
    const struct counters *counters = &facts->counters;
    const struct permit *permit = job->session->permit;
    int64_t tasks = permit->limits.value[LIMIT_TASKS];

    /* If no cgroup has killed it, and it has not gone in time, all goes with pid 1. */
    if ((platform.has_no_cgroup || job->must_kill) && job->must_empty && job->phase != JOB_EMPTY)
        child_kill(&job->session->jail->worker);
    job->has_ended = true;
    orders_forget(job->session, JOB_COMMAND, job->number);
    leaf_read_counters(job->leaf, &facts->counters);
    facts->denials = *job->denials;
    budgets_finish(&job->budgets, permit->tenant, counters, limits->value[LIMIT_TASKS],
                   &facts->tasks_budget, &facts->memory_budget);

    int64_t refused = sessions_count(job, "pids.events.local", "max") - job->sessions_refused_forks;
    if (refused > 0 || (facts->tasks_budget.owner && counters->refused_forks > 0 &&
                        sessions_count(job, "pids.peak", NULL) >= tasks))
        facts->tasks_budget =
            (struct budget_hit){ "session", tasks, MAX(refused, counters->refused_forks) };
    if (facts->report.over_session ||
        (facts->memory_budget.owner &&
         sessions_count(job, "memory.events.local", "oom") > job->sessions_ooms))
        facts->memory_budget =
            (struct budget_hit){ "session", permit->limits.value[LIMIT_MEMORY], 1 };
}

void job_release(struct job *job)
{
    if (job->is_released)
        return;
    job->tell = NULL;
    job->is_released = true;
    job->denials = &job->session->saved.session->result.denials;
    orders_forget(job->session, JOB_COMMAND, job->number);
    send_order(job, JOB_RELEASE);
    if (job->phase == JOB_WAITING)
        job->phase = JOB_EMPTY;
    if (job->session->spare == job)
        job->session->spare = NULL;
    close_streams(job);
    session_wake(job->session);
}

void jobs_init(struct session *session)
{
    struct denials *denials = &session->jail->denials;

    session->jail->hear_job = jobs_hear;
    session->wants_spare = true;
    denials->filter = &session->filter;
    denials->route = jobs_route_denial;
    denials->fatal = jobs_on_forbidden;
    denials->data = session;
    denials->rest_usec = &session->permit->tenant->denials_rest_usec;
}

/* A forbidden call waits until it is known which jobs there are. */
void jobs_recall(struct session *session)
{
    session->recall_mark = ++session->saved.session->last_job;
    session->has_logged_traffic = true; /* it may have */
    event_del(session->jail->denials.on_denial);
    orders_send(session, JOB_RECALL, (struct job_order){ .number = session->recall_mark }, NULL,
                NULL);
}

/* It waits as long as a standby jail would, so that a session at rest holds less. */
static void keep_spare(struct session *session)
{
    uint64_t now = now_usec(), standby_usec = (uint64_t)current_settings->config->standby_usec;
    struct error ignored; /* a failure is left for the next command to meet */

    if (session->wants_spare && !session->spare && standby_usec > 0 &&
        session->state == SESSION_OPEN && !session->loan && !session->saved.session->is_paused) {
        session->wants_spare = false;
        session->spare = order_job(session, &ignored);
        session->spare_end_usec = now + standby_usec;
    }
    if (session->spare && now >= session->spare_end_usec)
        job_release(session->spare);
    else if (session->spare)
        timer_set(session->turn, session->spare_end_usec - now);
}

bool jobs_keep_up(struct session *session)
{
    bool has_processes = session->recall_mark != 0 || session->is_recalling; /* it may have */

    keep_spare(session);
    if (!orders_flush(session))
        timer_set(session->turn, RETRY_USEC);
    for (struct job *job = LIST_FIRST(&session->jobs), *next; job; job = next) {
        next = LIST_NEXT(job, link);
        if (job->must_kill && job->phase != JOB_EMPTY)
            job_kill(job);
        has_processes |= job->phase != JOB_WAITING && job->phase != JOB_EMPTY;
        if (job->is_released && job->phase == JOB_EMPTY)
            job_free(job);
    }
    return has_processes;
}

void jobs_terminate_unowned(struct session *session)
{
    struct job *job;

    LIST_FOREACH (job, &session->jobs, link)
        if (job->phase != JOB_EMPTY && job != session->spare && (!job->tell || job->has_ended))
            job_terminate(job);
}

void jobs_end_all(struct session *session)
{
    struct job *job;

    LIST_FOREACH (job, &session->jobs, link)
        job_lose(job, "its session has ended");
}

void jobs_free_all(struct session *session)
{
    for (struct job *job = LIST_FIRST(&session->jobs), *next; job; job = next) {
        next = LIST_NEXT(job, link);
        job_free(job);
    }
    session->spare = NULL;
    orders_forget_all(session);
}
