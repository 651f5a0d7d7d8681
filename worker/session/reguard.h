/* Keeps a session's protected and hidden paths guarded. A guard is a mount, which the kernel takes
 * away when the host replaces the file under it; and a path that was missing has none. Pid 1 finds
 * out what is needed, and the keeper mounts it. */
#pragma once

#include "worker/init/settle.h"
#include "worker/session/changes.h"
#include "worker/session/guard_list.h"

struct reguard {
    const struct jail *jail;
    int root_fd; /* the jail's */
    struct guard_list guards;
    size_t found_count; /* of those that surveys have added */
    struct changes changes;
    struct settle settle;
    bool is_over;           /* the session ends: nothing is mounted any more */
    struct found hidden[2]; /* what stands in for a file, and for a folder */
    struct found *covered;  /* the folders below the pins and covers that were added */
    size_t covered_count;
    bool has_waiting; /* a new protected path, which a running command may be writing */
    bool has_mounted; /* in this check */
    struct exit_report lapses;
};

/* What else goes on in the jail. */
struct occasion {
    bool is_boundary;                /* a job starts or has ended */
    bool has_command, has_processes; /* now, or until this moment */
    bool (*has_writers)(void);       /* whether any is really left */
};

int reguard_init(struct reguard *reguard, const struct jail *jail, struct error *err);

/* Settles what commands have made, and puts back what is missing. After EAGAIN the paths kept
 * changing, and after EINVAL the wildcards took too long; it will try again. After any
 * other failure the session has to end. */
int reguard_check(struct reguard *reguard, struct occasion occasion, struct error *err);

/* No process is left in the folders that later mounts have covered. */
void reguard_forget_covered(struct reguard *reguard);

/* Moves the lapses since the last time into `report`. */
void reguard_take_lapses(struct reguard *reguard, struct exit_report *report);

int keeper_ask(const struct jail *jail, enum keeper_request request, const int *fds, size_t count,
               struct error *err);
