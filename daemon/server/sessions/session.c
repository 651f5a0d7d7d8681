/* All of an open session's progress is made in advance(), from the event loop. */
#include "daemon/server/sessions/session.h"

#include "daemon/server/base/loop.h"
#include "daemon/server/receipts/receipt.h"
#include "daemon/server/sessions/billing.h"
#include "daemon/server/sessions/job.h"
#include "daemon/server/sessions/kept.h"
#include "daemon/server/sessions/staging.h"

#include <errno.h>
#include <stdlib.h>

struct session_waiter {
    session_answer_fn *answer;
    void *data;
    LIST_ENTRY(session_waiter) link;
};

struct session_list sessions = TAILQ_HEAD_INITIALIZER(sessions);
static void *by_name;

static uint64_t time_left(uint64_t since_usec, int64_t limit_usec)
{
    uint64_t end = since_usec + (uint64_t)limit_usec, now = now_usec();

    return MAX(end, now) - now;
}

void session_wake(struct session *session)
{
    event_active(session->turn, EV_TIMEOUT, 0);
}

void session_await_end(struct session *session, session_answer_fn *answer, void *data)
{
    struct session_waiter *waiter = must_calloc(1, sizeof(*waiter));

    *waiter = (struct session_waiter){ .answer = answer, .data = data };
    LIST_INSERT_HEAD(&session->waiters, waiter, link);
}

void session_answer(struct session *session, const struct error *err)
{
    struct session_waiter *next = LIST_FIRST(&session->waiters);

    LIST_INIT(&session->waiters);
    while (next) {
        AUTO_FREE struct session_waiter *waiter = next;
        next = LIST_NEXT(waiter, link);
        waiter->answer(waiter->data, session->name.id, session->receipt, err);
    }
}

void session_on_receipt_logged(void *data, const struct error *err)
{
    struct session *session = data;

    if (session->receipt)
        receipt_publish(session->receipt, err);
    session_answer(session, session->receipt ? NULL : &session->result.failure.error);
    session_free(session);
}

static void conclude(struct session *session)
{
    billing_close(session);
    jobs_free_all(session);
    denials_done(&session->jail->denials);
    jail_discard(session->jail);
    session->jail = NULL;
    session->state = SESSION_LOGGING;
    session->receipt = receipt_make(&session->result, session->labels);
    log_call_end(session->log, session->receipt);
}

/* No process is left, or none will go. */
static void note_empty(struct session *session)
{
    struct session_user *user;

    if (session->state >= SESSION_EMPTY)
        return;
    session->state = SESSION_EMPTY;
    evtimer_del(session->deadline);
    jail_call_off(session->jail);
    jobs_end_all(session);
    LIST_FOREACH (user, &session->users, link)
        user->stop(user->data, &session->result);
    session_wake(session);
}

void session_on_jail_event(struct jail *jail, enum jail_event event)
{
    struct session *session = jail->owner;

    if (session->state == SESSION_OPENING)
        opening_hear_jail(session, event);
    else if (event == JAIL_ENDED)
        note_empty(session);
    else if (event == JAIL_CLOSED)
        conclude(session);
}

static void kill_now(struct session *session)
{
    jail_kill(session->jail);
    session->state = SESSION_KILLED;
    timer_set(session->deadline, DYING_USEC);
}

static int freeze(struct session *session, bool frozen)
{
    int r = leaf_freeze(session->jail->leaf, frozen);

    if (r == 0)
        session->saved.session->is_paused = frozen;
    return r;
}

int session_pause(struct session *session, bool pause, struct error *err)
{
    int r = freeze(session, pause);

    session_wake(session);
    return r < 0 ? error_system(err, -r, "%s the session", pause ? "pause" : "resume") : 0;
}

void session_stop(struct session *session, enum stop stop, int64_t by)
{
    struct session_user *user;
    struct error err;

    if (session->state == SESSION_OPENING) {
        error_set(&err, ESHUTDOWN, "%s",
                  stop == STOP_INTERRUPTED ? "the supervisor is stopping"
                                           : "the session was closed before it had opened");
        opening_refuse(session, &err);
    }
    if (session->state != SESSION_OPEN)
        return;
    session->state = SESSION_CLOSING;
    session->result.stop = stop;
    session->result.canceled_by = by;
    saved_note_stop(&session->saved.session->result, &session->result);
    freeze(session, false);
    LIST_FOREACH (user, &session->users, link)
        user->stop(user->data, &session->result);
    jobs_terminate_unowned(session);
    timer_set(session->deadline, (uint64_t)session->permit->limits.value[LIMIT_GRACE]);
    session_wake(session);
}

static void on_out_of_cpu(void *data, bool past_grace)
{
    struct session *session = data;

    session_stop(session, STOP_CPU_TIME, -1);
    if (past_grace && session->state == SESSION_CLOSING)
        kill_now(session);
}

static void on_idle(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct session *session = data;
    const struct saved_session *saved = session->saved.session;
    uint64_t left = saved->idle_since_usec ? time_left(saved->idle_since_usec, saved->idle_usec)
                                           : (uint64_t)saved->idle_usec;

    if (left > 0)
        timer_set(session->idle, left);
    else
        session_stop(session, STOP_IDLE, -1);
}

static void on_deadline(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct session *session = data;
    struct error err;

    if (session->state == SESSION_OPENING && session->jail->waits_for_stage) {
        jail_refuse_waiting(session->jail, &err);
        opening_refuse(session, &err);
    } else if (session->state == SESSION_OPENING) {
        error_set(&err, ETIMEDOUT,
                  "the session was not open after %s; a granted path may be on a hung mount",
                  unit_format(UNIT_USEC, current_settings->config->launch_timeout_usec).text);
        opening_refuse(session, &err);
    } else if (session->state == SESSION_OPEN) {
        session_stop(session, STOP_TIMEOUT, -1);
    } else if (session->state == SESSION_CLOSING) {
        kill_now(session);
    } else {
        note_empty(session);
    }
}

/* A session without processes, or one that the kernel has frozen, has no timer that comes round. */
static void advance(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct session *session = data;

    if (session->state == SESSION_OPENING || session->state > SESSION_EMPTY)
        return;
    if (session->has_unwatched_job)
        session_stop(session, STOP_INTERRUPTED, -1);
    bool has_processes = jobs_keep_up(session);
    bool is_frozen = session->saved.session->is_paused && leaf_freezes_for_sure();
    bool is_working = has_processes && !is_frozen;

    if (is_working && !session->checks.timer)
        checks_start(&session->checks);
    else if (!is_working)
        checks_stop(&session->checks);
    billing_note_work(session, is_working);
    staging_advance(session);

    if (session->state == SESSION_CLOSING && !has_processes) {
        kill_now(session);
    } else if (session->state == SESSION_EMPTY && LIST_EMPTY(&session->users)) {
        session->state = SESSION_ENDING;
        checks_stop(&session->checks);
        if (jail_close(session->jail))
            conclude(session);
    }
}

void session_use(struct session *session, struct session_user *user)
{
    LIST_INSERT_HEAD(&session->users, user, link);
    session->saved.session->idle_since_usec = 0;
}

void session_leave(struct session *session, struct session_user *user)
{
    LIST_REMOVE(user, link);
    if (LIST_EMPTY(&session->users))
        session->saved.session->idle_since_usec = now_usec();
    session_wake(session);
}

int session_check_ready(const struct session *session, struct error *err)
{
    if (session->state == SESSION_OPENING)
        return error_set(err, EAGAIN, "the session \"%s\" is not open yet", session->name.id);
    if (session->state != SESSION_OPEN) {
        error_set(err, ESRCH, "the session \"%s\" is ending", session->name.id);
        return error_of_kind(err, ERROR_NO_SESSION);
    }
    if (session->saved.session->is_paused)
        return error_set(err, EAGAIN, "the session \"%s\" is paused; resume it", session->name.id);
    if (session->loan)
        return error_set(
            err, EAGAIN,
            "the stage of the session \"%s\" is being committed, checkpointed or rolled back",
            session->name.id);
    return permit_check_owner(session->permit, err);
}

struct session *session_new(void)
{
    struct session *session = must_calloc(1, sizeof(*session));

    session->saved.fd = -1;
    TAILQ_INIT(&session->orders);
    session->result.is_session = true;
    session->result.session = session->name.id = session->result.id;
    session->deadline = timer_new(on_deadline, session);
    session->idle = timer_new(on_idle, session);
    session->turn = timer_new(advance, session);
    return session;
}

void session_charge(struct session *session)
{
    const struct saved_session *saved = session->saved.session;

    account_charge(
        session->permit->tenant, &session->charged_bytes,
        2 * ((size_t)saved->texts_size + saved->grants_sizes[0] + saved->grants_sizes[1]));
}

void session_add(struct session *session)
{
    session->name.uid = session->permit->caller->identity.uid;
    account_count_session(session->permit->tenant, 1);
    session_charge(session);
    names_add(&by_name, &session->name);
    TAILQ_INSERT_TAIL(&sessions, session, link);
}

void session_begin(struct session *session)
{
    struct saved_session *saved = session->saved.session;
    const struct limits *limits = &session->permit->limits;

    session->state = SESSION_OPEN;
    session->checks =
        (struct checks){ session->jail->leaf, limits, on_out_of_cpu, .data = session };
    jobs_init(session);
    if (saved->idle_since_usec == 0)
        saved->idle_since_usec = now_usec();
    timer_set(session->idle, time_left(saved->idle_since_usec, saved->idle_usec));
    timer_set(session->deadline,
              time_left(session->result.started_usec, limits->value[LIMIT_TIMEOUT]));
    session_wake(session);
}

void session_free(struct session *session)
{
    if (session->link.tqe_prev) {
        names_remove(&by_name, &session->name);
        TAILQ_REMOVE(&sessions, session, link);
        account_count_session(session->permit->tenant, -1);
        account_charge(session->permit->tenant, &session->charged_bytes, 0);
    }
    kept_forget_all(session);
    event_drop(&session->deadline);
    event_drop(&session->idle);
    event_drop(&session->turn);
    event_drop(&session->usage_timer);
    saved_done(&session->saved);
    permit_unref(session->permit);
    json_decref(session->labels);
    json_decref(session->commands_labels);
    json_decref(session->receipt);
    strv_done(&session->env);
    free(session->result.jail.proxy.traffic);
    free(session->cwd);
    free(session);
}

struct session *sessions_find(uid_t uid, const char *id)
{
    return names_find(&by_name, uid, id);
}
