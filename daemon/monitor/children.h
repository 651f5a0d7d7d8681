/* The workers and proxies that the server has asked for, each with a uid of its own. */
#pragma once

#include "daemon/monitor/caller.h"

#include <sys/queue.h>

enum child_state {
    CHILD_WAITING = 1,  /* a worker that has no caller yet */
    CHILD_LAUNCHED = 2, /* one that has */
    CHILD_COMPLETE = 4, /* one that has its proxy too, or a proxy */
};

struct child {
    struct handle handle;
    enum child_state state;
    uid_t uid, caller_uid;
    int pidfd;     /* -1 once it is reaped */
    int launch_fd; /* while it waits */
    bool ended;    /* its handle has; it is freed once it is reaped as well */
    bool is_kept;  /* it outlives its server, until one ends it */
    int kept_fds[KEPT_FDS];
    TAILQ_ENTRY(child) link;
};

/* Returns a descriptor that is readable while a child waits to be reaped. */
int children_init(struct error *err);

int child_start_worker(bool own_network, struct child **ret_child, int *ret_control_fd,
                       struct error *err);

enum launch_kind { LAUNCH_PLAIN, LAUNCH_AHEAD, LAUNCH_STAGED, LAUNCH_CHORE };

/* `caller` is NULL for a sweep, which is charged to root. */
int child_launch(struct child *worker, struct caller *caller, const char *leaf,
                 enum launch_kind kind, struct error *err);
int child_start_proxy(struct child *worker, const char *leaf, const int fds[MESSAGE_FDS],
                      struct child **ret_child, struct error *err);

/* Kills it if it lives, and ends its handle. */
void child_end(struct child *child);

/* Takes the descriptors. */
void child_keep(struct child *child, int fds[KEPT_FDS]);

/* For the end of a server: ends all that are not kept. The rest are orphans, which no server can
 * name until children_adopt has given them out, oldest first. It gives NULL when none is left. */
void children_orphan_all(void);
bool children_have_orphans(void);
struct child *children_adopt(void);
void children_end_orphans(void);

/* Reaps one. Returns false if none was waiting. The event's handle is 0 for an orphan. */
bool children_reap(struct exit_event *ret_event);

/* See carry.h. Without a server, every child is an orphan or has been killed. */
void children_carry(void);
