/* Keeps a session's protected and hidden paths guarded. A guard is a mount, which the kernel takes
 * away when the host replaces the file under it; and a path that was missing has none. Pid 1 finds
 * out what is needed, and the keeper mounts it. */
#pragma once

#include "worker/base/jail.h"

#include <poll.h>

struct reguard {
    const struct jail *jail;
    struct guard *guards;
    size_t count;
    int root_fd, mounts_fd, folders_fd;
    struct strv names; /* that matter in a watched folder */
    struct found hidden[2];

    bool has_changed;
    bool has_waiting;     /* a new protected path, which a running command may be writing */
    bool is_blind;        /* a change may not be reported */
    uint64_t rests_until; /* after a look that found nothing */
    struct exit_report lapses;
};

/* What else goes on in the jail. */
struct occasion {
    bool is_boundary; /* a job starts or has ended */
    bool has_command, has_processes;
};

int reguard_init(struct reguard *reguard, const struct jail *jail, struct error *err);

/* Sets two entries for poll, and returns the longest that it may wait, or -1. */
int reguard_prepare_poll(const struct reguard *reguard, struct pollfd *events);
void reguard_note_events(struct reguard *reguard, const struct pollfd *events);

/* Puts back what is missing. After EAGAIN the paths kept changing, and it will try again; after any
 * other failure the session has to end. */
int reguard_check(struct reguard *reguard, struct occasion occasion, struct error *err);

/* Moves the lapses since the last time into `report`. */
void reguard_take_lapses(struct reguard *reguard, struct exit_report *report);

int keeper_ask(const struct jail *jail, enum keeper_request request, const int *fds, size_t count,
               struct error *err);
