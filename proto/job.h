/* What the server and a session's pid 1 say to each other once the jail is open. A job is one tree
 * of processes in a cgroup of its own: a command, or an errand of helper/.
 *
 * A session outlives an upgrade, so a later server must still speak this, with the command_spec,
 * failure and exit_report in it. A change to any of them takes a new SESSION_VERSION. */
#pragma once

#include "proto/integral.h"
#include "proto/worker.h"

#include <inttypes.h>

#define SESSION_VERSION 3
#define JOBS_MAX 1024

/* Below the session's cgroup. */
#define RESIDENT_CGROUP "resident"
#define JOB_CGROUP "job-%" PRIu64

enum job_message_type {
    /* From the server. Each starts with a struct job_order. */
    JOB_FORK = 100,  /* its cgroup */
    JOB_COMMAND,     /* a packed command follows; 0 to 2 are the caller's descriptors */
    JOB_SIGNAL,      /* for the process group of its main process */
    JOB_TERMINATE,   /* SIGTERM for its whole tree; one that has not started never will */
    JOB_END_INPUT,   /* pid 1 closes its copy of stdin's pipe */
    JOB_RELEASE,     /* the server has done with its streams */
    JOB_RECALL,      /* from a new server; `number` is a mark of its choice */
    JOB_LEAVE_STAGE, /* no job is left: let go of the stage until the next is forked */
    /* To the server. */
    JOB_NEWS,         /* struct job_news; the three streams, if they have not been sent yet */
    JOB_RECALL_BEGUN, /* the mark; the news of every job follow */
    JOB_RECALL_ENDED,
    JOB_MEMORY, /* struct memory_news; an earlier release's pid 1 sends none */
};

struct job_order {
    uint64_t number;
    uint64_t memory_bytes, tasks; /* for the watchdog */
    int32_t signal;
    uint16_t is_errand;
    uint16_t has_owners_pipes; /* which are then opened to the jail's uid */
};

enum job_phase {
    JOB_WAITING, /* for its command */
    JOB_STARTING,
    JOB_RUNNING,
    JOB_EXITED, /* its main process has, and others are left */
    JOB_EMPTY,
};

/* All that pid 1 knows of a job, so that a server which missed some needs only the last. */
struct job_news {
    uint64_t number;
    uint32_t phase;
    uint32_t has_run, has_failed;
    uint32_t has_terminal; /* streams 0 and 1 are its master */
    struct failure failure;
    struct exit_report report;
};

/* It comes before the news or the report that it belongs to, and only if there is something to
 * tell. The pid 1 of a single call sends one too, with only `whole`. */
struct memory_news {
    uint64_t number; /* of a job, or 0 */
    struct integral of_job;
    struct integral whole, rest; /* the jail's; and the part of that which no command has */
};
