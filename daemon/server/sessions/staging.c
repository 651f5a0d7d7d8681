#include "daemon/server/sessions/staging.h"

#include "daemon/server/base/loop.h"
#include "daemon/server/sessions/job.h"
#include "daemon/server/sessions/orders.h"

#include <errno.h>

struct session *staging_find_holder(const struct permit *permit)
{
    const struct stage_spec *wanted = &permit->spec.stage;
    struct session *session;

    if (!wanted->name[0])
        return NULL;
    TAILQ_FOREACH (session, &sessions, link) {
        const struct stage_spec *held = &session->permit->spec.stage;
        if (session->state <= SESSION_OPEN && held->owner_uid == wanted->owner_uid &&
            str_equal(held->name, wanted->name) && str_equal(held->tenant, wanted->tenant))
            break;
    }
    return session;
}

int staging_check_free(const struct permit *permit, struct error *err)
{
    const struct session *holder = staging_find_holder(permit);

    if (!holder)
        return 0;
    return error_set(err, EAGAIN,
                     "the stage \"%s\" is in use by the session \"%s\"; work in that, or close it",
                     permit->spec.stage.name, holder->name.id);
}

static void on_grace_over(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct stage_loan *loan = data;
    struct job *job;

    LIST_FOREACH (job, &loan->session->jobs, link)
        if (job->phase != JOB_EMPTY)
            job_kill(job);
}

/* The chore needs nothing of a session that ends, and will wait for its lock. */
static void on_session_stop(void *data, const struct result *of_session UNUSED)
{
    session_wake(((struct stage_loan *)data)->session);
}

int staging_borrow(struct session *session, struct stage_loan *loan, uid_t by, struct error *err)
{
    const struct result cause = { .stop = STOP_CANCELED, .canceled_by = by, .is_for_stage = true };
    struct session_user *user;

    if (session_check_ready(session, err) < 0)
        return -err->code;
    LIST_FOREACH (user, &session->users, link)
        if (user->is_awaited)
            return error_set(err, EAGAIN,
                             "the session \"%s\" is running a command on the stage; try again when "
                             "that has ended",
                             session->name.id);
    LIST_FOREACH (user, &session->users, link)
        user->stop(user->data, &cause);
    if (session->spare)
        job_release(session->spare);
    jobs_terminate_unowned(session);

    loan->session = session;
    loan->user = (struct session_user){ .stop = on_session_stop, .data = loan };
    loan->grace = timer_new(on_grace_over, loan);
    timer_set(loan->grace, (uint64_t)session->permit->limits.value[LIMIT_GRACE]);
    session_use(session, &loan->user);
    session->loan = loan;
    session_wake(session);
    return 0;
}

void staging_advance(struct session *session)
{
    struct stage_loan *loan = session->loan;
    bool has_jobs = session->job_count > 0 || session->recall_mark != 0 || session->is_recalling;

    if (!loan || !loan->grace || (has_jobs && session->state == SESSION_OPEN))
        return;
    event_drop(&loan->grace);
    if (session->state == SESSION_OPEN)
        orders_send(session, JOB_LEAVE_STAGE, (struct job_order){ 0 }, NULL, NULL);
    loan->lent(loan->data);
}

void staging_give_back(struct stage_loan *loan)
{
    if (!loan->session)
        return;
    event_drop(&loan->grace);
    loan->session->loan = NULL;
    session_leave(loan->session, &loan->user);
    loan->session = NULL;
}
