/* The server's end of one job in a session: its cgroup, and what pid 1 has told of it. It stays
 * after its owner has gone, for as long as it has processes. */
#pragma once

#include "daemon/server/sessions/session.h"

struct job {
    struct session *session;
    uint64_t number;
    struct leaf *leaf;
    enum job_phase phase;
    bool has_started, has_ended; /* as its owner has been told */
    bool must_empty;             /* its whole tree goes before it has ended */
    bool is_unheard;             /* it was an earlier server's, and pid 1 has yet to tell of it */
    bool is_released;
    bool must_kill; /* the server lacked a descriptor to do so */

    /* As in a struct jail. */
    int pipes[3], terminal[2];
    struct failure failure;
    struct jail_facts facts;
    struct budget_watch budgets;
    int64_t sessions_ooms, sessions_refused_forks; /* at its start */
    struct denial_counts *denials;                 /* its owner's, or the session's */

    /* Never called from inside one of the functions below, and never with JAIL_CLOSED. */
    void (*tell)(void *owner, enum jail_event event);
    void *owner;

    LIST_ENTRY(job) link;
};

/* A job for a command with these limits, or for an errand (NULL). It is the spare one, which was
 * forked ahead, if there is that. */
int job_take(struct session *session, const struct limits *limits, struct job **ret_job,
             struct error *err);

/* The job of an earlier server's command. NULL if there is no room for it. */
struct job *job_adopt(struct session *session, uint64_t number);

/* The three `passed_fds` are borrowed until the job has started, or is closed or released. */
void job_run(struct job *job, struct job_order order, const struct pack *command,
             const int *passed_fds);
int job_signal(struct job *job, int number); /* its main process's group; a negative errno */
void job_terminate(struct job *job);         /* SIGTERM for its whole tree */
void job_kill(struct job *job);
void job_end_input(struct job *job); /* the server has closed its end of stdin */

/* Completes `facts`, but for those of the proxy. */
void job_close(struct job *job, const struct limits *limits);

/* The owner has done with its streams, and hears no more. */
void job_release(struct job *job);

/* For the session. jobs_keep_up frees, orders ahead, and returns whether any job has processes. */
void jobs_init(struct session *session);
void jobs_recall(struct session *session);
bool jobs_keep_up(struct session *session);
void jobs_terminate_unowned(struct session *session);
void jobs_end_all(struct session *session); /* pid 1 will say no more */
void jobs_free_all(struct session *session);

/* job_news.c */
void jobs_hear(struct jail *jail, struct message *message, bool has_lost_fds);
void job_lose(struct job *job, const char *cause); /* ends it with no word from pid 1 */
struct denial_counts *jobs_route_denial(void *session, pid_t thread);
void jobs_on_forbidden(void *session);
