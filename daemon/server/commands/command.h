/* One call, from its request to its one receipt or refusal.
 *
 *   queued -> launching -> running -> stopping -> (closing: its proxy ends) -> receipt
 *
 * Every state has a deadline, and any of them may skip ahead. */
#pragma once

#include "daemon/server/admission/permit.h"
#include "daemon/server/admission/queue.h"
#include "daemon/server/jails/budgets.h"
#include "daemon/server/jails/denials.h"
#include "daemon/server/jails/pool.h"
#include "daemon/server/streams/streams.h"

enum call_state {
    CALL_QUEUED,
    CALL_LAUNCHING,
    CALL_RUNNING,
    CALL_STOPPING,
    CALL_KILLED,
    CALL_CLOSING
};

/* Why the supervisor ended a call. */
enum stop { STOP_NONE, STOP_TIMEOUT, STOP_CPU_TIME, STOP_CANCELED, STOP_INTERRUPTED, STOP_SYSCALL };

struct call {
    char id[REQUEST_ID_MAX + 1], tenant[REQUEST_TENANT_MAX + 1];
    bool chosen_id, streamed;
    json_t *labels, *program;
    json_t *parameters; /* without stdin; kept while it waits, for a reload to check again */
    struct connection *connection;
    uid_t uid;

    struct permit permit;
    struct blueprint *blueprint;
    struct pack command;
    size_t charged_bytes;

    enum call_state state;
    struct ticket ticket;
    struct event *deadline, *check;
    struct log_entry *log_entry;
    struct jail *jail;
    enum jail_source source;
    struct streams streams;
    struct denials denials;
    int64_t high_events; /* -1 once memory.high is lifted, or if there is none */

    struct proxy *proxy;
    struct leaf *proxy_leaf;
    uid_t proxy_uid;

    /* What the receipt is made from. */
    uint64_t received_usec, launched_usec, started_usec, ended_usec, started_at_usec;
    enum stop stop;
    int64_t canceled_by; /* the uid that sent Cancel, or -1: the caller hung up */
    bool failed, may_have_run, has_report, confined;
    struct failure failure;
    struct exit_report report;
    struct confinement confinement;
    struct counters counters;
    struct budget_watch budgets;

    TAILQ_ENTRY(call) link;
};

TAILQ_HEAD(call_list, call);
extern struct call_list calls;

/* Handles Run. */
void call_submit(struct connection *connection, const struct varlink_call *run,
                 const struct passed_fds *passed);

/* The call ends later, from the event loop. Returns false if it was ending already. */
bool call_stop(struct call *call, enum stop stop);

bool call_cancel(struct call *call, uid_t by); /* the same */

/* Ends a call that has a jail at once, without a grace period. */
void call_kill(struct call *call);

struct call *call_find(uid_t uid, const char *id);

/* After a reload: holds each waiting call against the new settings, and admits those that fit. */
void call_review_waiting(void);
