/* Who is charged for a call: a tree of the host, its callers by uid, and their tenants.
 *
 * An account exists only while something refers to it, and its cgroup only while a leaf is below
 * it, so idle tenants cost nothing. queue.c and turns.c take turns over the same tree. */
#pragma once

#include "lib/policy/config.h"

#include <sys/queue.h>

/* The kinds of work that turns.h shares out. */
enum lane {
    LANE_OUTPUT, /* a piece of a tool's output */
    LANE_ENDING, /* the end of an abandoned call, or of a used jail */
    LANE_COUNT,
};

struct account {
    struct account *parent;
    void *children; /* a tsearch tree, by name */
    char *name;     /* of its cgroup */
    unsigned references;
    struct budget budget;

    int cgroup_fd;
    unsigned cgroup_users;
    bool cgroup_outdated; /* the budget has changed */

    size_t connections; /* of a caller */
    size_t chores;      /* of a caller or a tenant */
    size_t spare_count; /* those of them that are above its limit */
    TAILQ_HEAD(, connection) spares;
    size_t buffered_bytes; /* that the server holds for it, here and below */

    int64_t running, queued, sessions; /* here and below */
    int64_t yielding;                  /* those of `running` that are giving up their slots */
    int64_t demand;                    /* see queue.c */
    uint64_t admitted;                 /* calls that have got a slot, here and below */
    double pass, clock;                /* see queue.c */
    uint64_t last_turn;
    uint64_t denials_rest_usec;            /* of a tenant: see denials.c */
    size_t ended_bytes;                    /* see kept.c */
    TAILQ_HEAD(, ticket) waiting;          /* of a tenant */
    TAILQ_HEAD(, account) queued_children; /* those with `queued` calls */
    TAILQ_ENTRY(account) queued_link;

    struct {
        TAILQ_HEAD(, turn) turns;       /* of a tenant */
        TAILQ_HEAD(, account) children; /* those that wait for a turn */
        TAILQ_ENTRY(account) link;
    } lanes[LANE_COUNT];
};

/* `calls_fd` is the host account's cgroup, which stays open. */
struct account *account_host_init(int calls_fd);
struct account *account_host(void);

/* Each gives a reference. */
struct account *account_named(struct account *parent, const char *cgroup_name);
struct account *account_of_caller(uid_t uid);
struct account *account_of_tenant(struct account *caller, const char *tenant);
struct account *account_ref(struct account *account);
void account_unref(struct account *account); /* accepts NULL */

void account_set_budget(struct account *account, const struct budget *budget);

/* Counts a session of this tenant in or out. account_check_sessions fails with EAGAIN if a budget
 * has no room for one more. */
int account_check_sessions(const struct account *tenant, struct error *err);
void account_count_session(struct account *tenant, int change);

/* Changes a charge from *charged_bytes to `bytes`. */
void account_charge(struct account *account, size_t *charged_bytes, size_t bytes);

/* Whether a caller holds all that it may, or a tenant does: the second half of a caller's bytes is
 * kept for its tenants that hold little. */
bool account_is_full(const struct account *account);
int account_refuse_full(struct error *err); /* EAGAIN */

/* Makes the cgroups down to this account's, under their present budgets. */
int account_use_cgroup(struct account *account, struct error *err);
void account_leave_cgroup(struct account *account);
