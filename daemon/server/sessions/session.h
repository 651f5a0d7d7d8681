/* A jail that lasts, from OpenSession to its receipt. Its commands and errands are jobs (job.h). */
#pragma once

#include "daemon/server/admission/session_permit.h"
#include "daemon/server/base/names.h"
#include "daemon/server/jails/checks.h"
#include "daemon/server/jails/jail.h"
#include "daemon/server/jails/leaf_control.h"
#include "daemon/server/log/writer.h"
#include "daemon/server/sessions/saved.h"

/* It goes only forward. Those up to SESSION_KILLED have a deadline. */
enum session_state {
    SESSION_OPENING,
    SESSION_OPEN,
    SESSION_CLOSING, /* its processes have their grace period */
    SESSION_KILLED,
    SESSION_EMPTY,   /* its users conclude */
    SESSION_ENDING,  /* its proxy does */
    SESSION_LOGGING, /* its receipt is written, or its beginning is taken back */
};

/* A command or an errand, from its request on. While a session has one it is not idle, and it is
 * not freed. */
struct session_user {
    void (*stop)(void *data, const struct result *of_session); /* it leaves later, from the loop */
    void (*log_usage)(void *data);                             /* NULL for an errand */
    bool is_awaited;                                           /* a command that is not detached */
    void *data;
    LIST_ENTRY(session_user) link;
};

/* Called once, from the event loop: when the session is open, has been refused (`err`), or has
 * ended (`receipt`, borrowed). */
typedef void session_answer_fn(void *data, const char *id, json_t *receipt,
                               const struct error *err);

struct session {
    struct name name;
    enum session_state state;
    struct result result;
    struct permit *permit; /* `result`'s */
    struct saved saved;
    json_t *labels, *receipt;
    json_t *commands_labels; /* by their saved place, until a new server has resumed them */
    struct strv env;
    char *cwd;
    struct filter filter; /* only which calls are fatal */
    size_t charged_bytes;

    struct jail *jail;
    struct log_call *log;
    bool is_logged;
    struct event *deadline, *idle, *turn;
    struct checks checks;
    LIST_HEAD(, session_user) users;
    LIST_HEAD(, session_waiter) waiters;
    LIST_HEAD(, kept) kept;

    /* job.c's. */
    LIST_HEAD(, job) jobs;
    TAILQ_HEAD(, order) orders;
    size_t job_count;
    struct job *spare, *last_denied;
    uint64_t spare_end_usec;
    bool wants_spare, is_recalling;
    bool has_unwatched_job; /* its cgroup could not be opened, so the session must end */
    uint64_t recall_mark;   /* until pid 1 has answered with it, all that it says is old */

    /* staging.c's. */
    struct stage_loan *loan;

    /* billing.c's. */
    struct event *usage_timer;
    int64_t logged_cpu_usec, logged_own_cpu_usec; /* of the whole; of that, the session's */
    bool has_logged_traffic;
    struct integral own_memory; /* what no command has, as pid 1 has last told */

    TAILQ_ENTRY(session) link;
};

TAILQ_HEAD(session_list, session);
extern struct session_list sessions;

/* Fails if the request is refused at once; `answer` is then not called. */
int session_open(struct caller *caller, json_t *parameters, session_answer_fn *answer, void *data,
                 struct session **ret_session, struct error *err);

struct session *sessions_find(uid_t uid, const char *id);

/* Whether it is open, is not paused, and is still within its owner's ceiling. */
int session_check_ready(const struct session *session, struct error *err);

void session_use(struct session *session, struct session_user *user);
void session_leave(struct session *session, struct session_user *user);

int session_pause(struct session *session, bool pause, struct error *err);

/* It ends later, from the event loop. `by` is the uid that has asked for it, or -1. */
void session_stop(struct session *session, enum stop stop, int64_t by);
void session_await_end(struct session *session, session_answer_fn *answer, void *data);

/* For the rest of this folder. */
struct session *session_new(void);
void session_add(struct session *session);    /* once it has its name and permit */
void session_begin(struct session *session);  /* it has been restored, and has its jail */
void session_charge(struct session *session); /* its tenant, for what is saved */
void session_wake(struct session *session);
void session_free(struct session *session);
void session_answer(struct session *session, const struct error *err);
void session_on_jail_event(struct jail *jail, enum jail_event event);
void session_on_receipt_logged(void *data, const struct error *err);

/* opening.c, while the state is SESSION_OPENING. */
void opening_hear_jail(struct session *session, enum jail_event event);
void opening_refuse(struct session *session, const struct error *err);
