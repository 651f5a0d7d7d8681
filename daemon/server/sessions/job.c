/* Jobs are made, ordered about and freed here. job_news.c has what comes back. */
#include "daemon/server/sessions/job.h"

#include "daemon/server/base/loop.h"

#include <errno.h>
#include <stdlib.h>

#define RETRY_USEC (10 * USEC_PER_MSEC)
#define BIT(type) (1U << ((type)-JOB_FORK))

static int send_order(const struct session *session, enum job_message_type type,
                      const struct job_order *order, const int *fds, size_t fd_count)
{
    return message_send(session->jail->control_fd, type, order, sizeof(*order), fds, fd_count);
}

/* For an order that must not be lost. */
static void insist(struct job *job, enum job_message_type type)
{
    int r = send_order(job->session, type, &(struct job_order){ .number = job->number }, NULL, 0);

    job->unsent &= ~BIT(type);
    if (r < 0 && r != -EPIPE && r != -ECONNRESET && job->session->state < SESSION_EMPTY) {
        job->unsent |= BIT(type);
        timer_set(job->session->turn, RETRY_USEC);
    }
}

static int refuse_order(int r, struct error *err)
{
    if (r != -EPIPE && r != -ECONNRESET)
        return error_system(err, -r, "reach the session's jail");
    error_set(err, ESRCH, "the session has ended");
    return error_of_kind(err, ERROR_NO_SESSION);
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
    LIST_INSERT_HEAD(&session->jobs, job, link);
    session->job_count++;
    return job;
}

static void close_streams(struct job *job)
{
    for (size_t i = 0; i < ARRAY_LEN(job->pipes); i++)
        fd_close(&job->pipes[i]);
    for (size_t i = 0; i < ARRAY_LEN(job->terminal); i++)
        fd_close(&job->terminal[i]);
}

static void job_free(struct job *job)
{
    struct session *session = job->session;

    if (session->last_denied == job)
        session->last_denied = NULL;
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
    int r = send_order(session, JOB_FORK, &(struct job_order){ .number = number }, &leaf->fd, 1);
    if (r < 0) {
        refuse_order(r, err);
        leaf_free(leaf);
        return NULL;
    }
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

    if (!leaf)
        return NULL;
    struct job *job = job_new(session, number, leaf);
    job->phase = JOB_STARTING;
    job->is_unheard = job->facts.may_have_run = true;
    watch_budgets(job);
    return job;
}

int job_run(struct job *job, const struct pack *command, const int *passed_fds,
            const struct limits *limits, struct error *err)
{
    struct job_order order = { .number = job->number, .is_errand = !limits };
    struct pack body = { 0 };

    if (limits) {
        order.memory_bytes = (uint64_t)limits->value[LIMIT_MEMORY];
        order.tasks = (uint64_t)limits->value[LIMIT_TASKS];
    }
    pack_bytes(&body, &order, sizeof(order));
    pack_bytes(&body, command->data, command->size);
    int r = message_send(job->session->jail->control_fd, JOB_COMMAND, body.data, body.size,
                         passed_fds, 3);
    free(body.data);
    if (r < 0)
        return refuse_order(r, err);
    job->phase = JOB_STARTING;
    job->facts.may_have_run = true;
    return 0;
}

int job_signal(struct job *job, int number)
{
    return send_order(job->session, JOB_SIGNAL,
                      &(struct job_order){ .number = job->number, .signal = number }, NULL, 0);
}

void job_terminate(struct job *job)
{
    job->must_empty |= job->tell != NULL;
    insist(job, JOB_TERMINATE);
}

/* One that is not running yet may not even have been forked. */
void job_kill(struct job *job)
{
    job->must_empty = true;
    if (job->phase < JOB_RUNNING)
        insist(job, JOB_TERMINATE);
    leaf_kill(job->leaf);
}

void job_end_input(struct job *job)
{
    insist(job, JOB_END_INPUT);
}

/* The session's limits are the nearest budget above a job. */
void job_close(struct job *job, const struct limits *limits)
{
    struct jail_facts *facts = &job->facts;
    const struct counters *counters = &facts->counters;
    const struct permit *permit = job->session->permit;
    int64_t tasks = permit->limits.value[LIMIT_TASKS];

    job->has_ended = true;
    cgroup_read_counters(job->leaf->fd, &facts->counters);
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
    job->tell = NULL;
    job->is_released = true;
    job->denials = &job->session->saved.session->result.denials;
    job->unsent |= BIT(JOB_RELEASE);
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
}

/* If pid 1 does not take even this, it cannot be told apart from a dead one. */
void jobs_recall(struct session *session)
{
    session->recall_mark = ++session->saved.session->last_job;
    if (send_order(session, JOB_RECALL, &(struct job_order){ .number = session->recall_mark }, NULL,
                   0) < 0)
        child_kill(&session->jail->worker);
}

bool jobs_keep_up(struct session *session)
{
    bool has_processes = false;
    struct error ignored;

    if (session->wants_spare && !session->spare && session->state == SESSION_OPEN &&
        !session->saved.session->is_paused) {
        session->wants_spare = false; /* a failure is left for the next command to meet */
        session->spare = order_job(session, &ignored);
    }
    for (struct job *job = LIST_FIRST(&session->jobs), *next; job; job = next) {
        next = LIST_NEXT(job, link);
        for (enum job_message_type type = JOB_FORK; job->unsent && type <= JOB_RELEASE; type++)
            if (job->unsent & BIT(type))
                insist(job, type);
        has_processes |= job->phase != JOB_WAITING && job->phase != JOB_EMPTY;
        if (job->is_released && job->phase == JOB_EMPTY && !job->unsent)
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
}
