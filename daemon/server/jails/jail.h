/* One jail, from its worker's start until that has been reaped: its spec, cgroup, proxy and
 * forbidden calls. It knows nothing of the command that it runs but the packed bytes.
 *
 * jail_state.h has its states. It frees itself, some time after jail_discard. */
#pragma once

#include "daemon/server/admission/permit.h"
#include "daemon/server/admission/turns.h"
#include "daemon/server/base/monitor.h"
#include "daemon/server/jails/facts.h"
#include "daemon/server/jails/jail_state.h"
#include "daemon/server/jails/leaf.h"

#define DYING_USEC (10 * USEC_PER_SEC) /* after SIGKILL, before the receipt goes out anyway */

enum jail_event {
    JAIL_STARTED,   /* the tool runs, or the session is open */
    JAIL_FORBIDDEN, /* it made a call that ends it, and is left waiting */
    JAIL_FAILED,    /* see `failure` */
    JAIL_ENDED,     /* with a report, or because the worker has died: no process is left */
    JAIL_CLOSED,    /* after jail_close: `facts` are complete */
    JAIL_WAITING,   /* see `waits_for_stage`, which has changed */
};

struct jail {
    enum jail_state state;
    struct child worker;
    bool reaped, discarded;
    int control_fd;
    struct event *on_control;

    /* Once it is launched. */
    struct permit *permit;
    struct permit *first_permit; /* a replaced one; letting it go could wake the monitor */
    uint64_t mounts_id;          /* the caller's mount namespace */
    bool waits_for_stage;
    struct leaf *leaf;
    struct leaf *stage_leaf; /* the stagehand's, or NULL */
    struct budget_watch budgets;
    struct denials denials;
    struct proxy *proxy;

    const struct pack *command; /* while it waits for the proxy to run */
    const int *passed_fds;
    int pipes[3];            /* to and from the tool, for the owner to take */
    int terminal[2];         /* the pty's master twice, if the command has one */
    int survey_fd, watch_fd; /* see SPEC_FD_SURVEY */
    struct failure failure;
    struct jail_facts facts;
    bool closing;

    /* Never called from inside one of the functions below. */
    void (*tell)(struct jail *jail, enum jail_event event);
    void (*hear_job)(struct jail *jail, struct message *message,
                     bool has_lost_fds); /* in a session */
    void *owner;

    /* The pool's. */
    TAILQ_ENTRY(jail) link;
    uint64_t due_usec;
    struct turn turn;
};

/* The first asks the monitor for a worker, and the second ends that ask. */
int jail_order(bool own_network, struct error *err);
int jail_new(struct jail **ret_jail, struct error *err);

/* Makes the leaf, and has the worker finish the jail. With `last`, no request waits for it yet:
 * it is for a repeat of that one's call. */
int jail_launch(struct jail *jail, struct permit *permit, const struct jail *last,
                struct error *err);

/* Lets a session's jail outlast this server, with `saved_fd` for the next to know it by. */
int jail_keep(struct jail *jail, int saved_fd, struct error *err);

/* Takes over a jail that was kept, and its proxy if that is not NULL. `saved_fd` is not touched. */
enum { KEPT_FD_CONTROL, KEPT_FD_LISTENER, KEPT_FD_SAVED };
int jail_adopt(struct kept_child *worker, struct kept_child *proxy, struct permit *permit,
               struct jail **ret_jail, struct error *err);

/* For a session's that has none. `listen_fd` is as in proxy_setup. */
int jail_add_proxy(struct jail *jail, int listen_fd, struct error *err);

/* For a standby jail, whose permit is as good as this one; or for an open session's. */
void jail_replace_permit(struct jail *jail, struct permit *permit);

/* Has a standby see whether it is still right for its new permit's caller. If not, it fails. */
int jail_recheck(struct jail *jail, struct error *err);

/* `command` and the three `passed_fds` are borrowed until the jail has started or is closed. */
int jail_run(struct jail *jail, const struct pack *command, const int *passed_fds,
             struct error *err);

int jail_signal(struct jail *jail, int number); /* the tool's process group; a negative errno */
void jail_terminate(struct jail *jail);         /* SIGTERM for every process */
void jail_kill(struct jail *jail);              /* SIGKILL for every process but pid 1 */

bool jail_has_unread_message(const struct jail *jail);
bool jail_is_over(const struct jail *jail); /* also if its worker's death is yet to be heard of */

/* Stops listening. From now on no tool can start, so `facts.may_have_run` is the truth. */
void jail_call_off(struct jail *jail);

/* Calls it off, reads the counters and ends the proxy. Returns true if `facts` are complete, and
 * false if JAIL_CLOSED will say so. The owner hears of nothing else any more. */
bool jail_close(struct jail *jail);

/* Ends the worker and every process with it. The owner hears no more. */
void jail_discard(struct jail *jail);

/* How long its launch may take from now on, and the failure when that is over. */
uint64_t jail_patience_usec(const struct jail *jail);
int jail_refuse_waiting(const struct jail *jail, struct error *err);

/* Called when a jail that may have left an unnamed stage behind has gone. */
extern void (*jail_on_leftovers)(void);

size_t jail_count(void); /* of those not yet freed */
