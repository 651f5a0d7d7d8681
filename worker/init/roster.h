/* The processes of a jail, as /proc last showed them. Pid 1, the stagehand and
 * its clerk are not among them. */
#pragma once

#include "proto/meter.h"
#include "worker/base/jail.h"

struct member {
    pid_t pid, parent;
    uint64_t born; /* tells it from an earlier one with its pid */
    uint64_t job;
    char state;
    bool is_alive;                    /* a zombie is not, unless it has threads left */
    struct cpu_time own, of_children; /* those that it has waited for */
    bool is_held;                     /* the meter's: it was stopped for a pause */
    uint64_t listed_in, read_in;      /* a round, and an update */
};

struct roster {
    struct member *members; /* by pid */
    size_t count, room;
    uint64_t rounds, updates;
    bool is_in_doubt; /* processes came and went faster than the last update could read them */

    /* Called as soon as one has been read. `before` is all zero for a new one. */
    void (*seen)(struct member *member, const struct member *before);
    void (*gone)(const struct member *member);
};

void roster_update(struct roster *roster, const struct jail *jail);
struct member *roster_find(const struct roster *roster, pid_t pid);

/* The job of a process or a zombie; WHOLE_JAIL if it has none, and -1 if it has gone. */
int64_t roster_job_of(const struct jail *jail, pid_t pid);
