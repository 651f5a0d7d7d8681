/* What a worker is told and says. The monitor tells it whose jail it builds, over a socket that the
 * server never holds; all the rest is between the worker and the server. */
#pragma once

#include "proto/identity.h"
#include "proto/message.h"
#include "proto/stage.h"

/* The descriptors that a worker starts with. The first is the only one for `template`. */
enum { WORKER_CONTROL_FD = 3, WORKER_VIEW_FD, WORKER_NETWORK_FD, WORKER_MONITOR_FD };

enum message_type {
    /* From the monitor, and to it. */
    MESSAGE_LAUNCH,   /* struct launch; LAUNCH_FD_* */
    MESSAGE_TEMPLATE, /* the mount namespace of the base view, and an empty network namespace */
    /* From the server. */
    MESSAGE_SPEC,      /* a packed jail spec; SPEC_FD_* */
    MESSAGE_COMMAND,   /* a packed command; 0 to 2 are the caller's pipes */
    MESSAGE_SIGNAL,    /* an int, for the tool's process group */
    MESSAGE_TERMINATE, /* SIGTERM for every process */
    /* To the server. */
    MESSAGE_PROXY,     /* a listening socket on the jail's loopback */
    MESSAGE_CONFINED,  /* struct confinement; the tool's three pipes, and CONFINED_FD_LISTENER */
    MESSAGE_TERMINAL,  /* the pty's master, once to write to and once to read from */
    MESSAGE_EXECUTING, /* the tool's process goes on to exec only if it could send this */
    MESSAGE_STARTED,
    MESSAGE_FAILED,  /* struct failure; the tool has not run */
    MESSAGE_ENDED,   /* struct exit_report, and perhaps the survey; no process is left */
    MESSAGE_OPENED,  /* a session's jail takes jobs: see job.h */
    MESSAGE_WAITING, /* another jail or chore has its stage */
    MESSAGE_WAITED,
    /* From the server. A session outlasts an upgrade, so the others keep their numbers. */
    MESSAGE_RECHECK, /* a jail made ahead has got its request; that one's CALLER */
};

/* Each CALLER is a /proc/PID. A jail made ahead of its request is launched with any process that
 * sees the caller's files, and checks them against the one that comes with MESSAGE_RECHECK. There
 * are no LEAFs on a platform without cgroups. */
enum { LAUNCH_FD_CALLER, LAUNCH_FD_LEAF, LAUNCH_FD_STAGE_LEAF, LAUNCH_FD_CLERK };
/* A jail whose survey still holds at its end sends that along, as a memfd, for a standby to start
 * from; and the inotify descriptor that watches it, if there is one. The server reads neither. */
enum { SPEC_FD_FILTER, SPEC_FD_ROOT_GROUP_FILTER, SPEC_FD_SURVEY, SPEC_FD_WATCH };
enum { CONFINED_FD_LISTENER = 3 }; /* seccomp's */

struct launch {
    struct identity caller;
    uint32_t ahead;
    uint32_t allow_root_identity; /* the call may run as uid 0 if nothing can be id-mapped */
    uint64_t stage_expiry_usec;
    char stages_path[PATH_MAX + 8]; /* with LAUNCH_FD_CLERK */
};

struct confinement {
    int32_t landlock_abi;
    uint32_t callers_uid; /* the grants could not be id-mapped */
    uint64_t stage_bytes; /* the size of its stage's image, or 0 */
};

enum failure_kind {
    FAILURE_SETUP,
    FAILURE_REFUSED, /* the request's fault */
    FAILURE_STALE,   /* the caller's files have changed since this jail was made */
    FAILURE_EXEC,
};

struct failure {
    uint32_t kind;
    struct error error;
};

enum lapse_kind {
    LAPSE_PROTECTED,
    LAPSE_HIDDEN,
    LAPSE_UNFOLLOWED,
    LAPSE_LIFTED,
    LAPSE_ASIDE,      /* the note is its new name */
    LAPSE_HELD_BACK,  /* the note names keys of that configuration file */
    LAPSE_UNSAVED,    /* the note says why */
    LAPSE_UNSEARCHED, /* a survey reached a limit */
    LAPSE_UNJUDGED,   /* a survey of what a tool has left met a fault */
    LAPSE_KINDS
};

/* A guarded path that the receipt has to warn of. */
struct lapse {
    uint32_t kind;
    char path[256]; /* the end of a long one */
    char note[256];
};

/* Why git finds no repository in the workspace, although the host's does. */
enum repository_gap {
    GAP_NONE,
    GAP_SUBFOLDER, /* the workspace lies inside `repository` */
    GAP_UNLINKED,  /* its .git is a file, but names no git folder that points back at it */
    GAP_CEILING,   /* that git folder, `repository`, is outside the ceiling's roots */
    GAP_MOVED,     /* its .git names the folder by a relative path, and workspaceAt is set */
    GAP_STAGED,    /* it has that folder only to read, since the stage does not hold it */
};

struct exit_report {
    int32_t wait_status;
    uint32_t terminated;              /* MESSAGE_TERMINATE came before the main process ended */
    uint32_t over_memory, over_tasks; /* the watchdog's findings */
    uint32_t over_disk;               /* it had no stage, and has written more than its limit */
    uint32_t stage_full;              /* its stage's image was, at some look */
    uint32_t store_full;              /* it was ended, since the disk of all stages nearly is */
    uint32_t over_session;            /* the limit was the session's, not the job's own */
    uint32_t lost_session;            /* that ended while the job ran */
    uint32_t unwatchable;             /* it could not look into a process */
    uint32_t unhidden;                /* a guard was lifted, and is not back */
    int64_t wall_usec, resident_peak_bytes;
    int64_t memory_peak_bytes, tasks_peak; /* the watchdog's; -1 if unknown */
    struct stage_counts stage;
    uint32_t ended_others; /* processes were left when the main one exited, and were killed */
    uint32_t repository_gap;
    char repository[256]; /* "" if it is too long */
    uint32_t lapse_count;
    struct lapse lapses[8]; /* the first of them */
};
