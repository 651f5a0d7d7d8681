/* What the supervisor and a worker say to each other, over a SOCK_SEQPACKET pair. libc only. */
#pragma once

#include "lib/base/error.h"

/* The descriptors that a worker starts with. The first is the only one for `template`. */
enum { WORKER_CONTROL_FD = 3, WORKER_VIEW_FD, WORKER_NETWORK_FD };

enum message_type {
    /* To the worker. */
    MESSAGE_SPEC,      /* a packed spec; PLAN_FD_* */
    MESSAGE_COMMAND,   /* a packed command; 0 to 2 are its streams, and COMMAND_FD_CALLER */
    MESSAGE_SIGNAL,    /* an int, for the tool's process group */
    MESSAGE_TERMINATE, /* SIGTERM for every process */
    /* From the worker. */
    MESSAGE_TEMPLATE,  /* the mount namespace of the base view, and an empty network namespace */
    MESSAGE_PROXY,     /* a listening socket on the jail's loopback */
    MESSAGE_CONFINED,  /* struct confinement; the seccomp listener */
    MESSAGE_TERMINAL,  /* the pty's master */
    MESSAGE_EXECUTING, /* the tool's process goes on to exec only if it could send this */
    MESSAGE_STARTED,
    MESSAGE_FAILED, /* struct failure; the tool has not run */
    MESSAGE_ENDED,  /* struct exit_report; no process is left */
};

enum {
    PLAN_FD_MOUNTS, /* the caller's mount namespace */
    PLAN_FD_CALLER, /* the caller's /proc/PID; none for a jail made ahead of its request */
    PLAN_FD_LEAF,
    PLAN_FD_FILTER,
    PLAN_FD_ROOT_GROUP_FILTER,
    MESSAGE_FDS,
};
/* For a jail made ahead, which checks its mount plan against this caller. */
#define COMMAND_FD_CALLER 3

struct confinement {
    int32_t landlock_abi;
    uint32_t callers_uid; /* the grants could not be id-mapped */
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

enum lapse_kind { LAPSE_PROTECTED, LAPSE_HIDDEN, LAPSE_UNFOLLOWED, LAPSE_KINDS };

/* A guarded path that the receipt has to warn of. */
struct lapse {
    uint32_t kind;
    char path[256]; /* the end of a long one */
};

struct exit_report {
    int32_t wait_status;
    uint32_t terminated;              /* MESSAGE_TERMINATE came before the main process ended */
    uint32_t over_memory, over_tasks; /* the watchdog's findings */
    uint32_t unwatchable;             /* it could not look into a process */
    uint32_t unhidden;                /* the host replaced a hidden path during the call */
    int64_t wall_usec, resident_peak_bytes;
    int64_t memory_peak_bytes, tasks_peak; /* the watchdog's; -1 if unknown */
    uint32_t lapse_count;
    struct lapse lapses[8]; /* the first of them */
};

struct message {
    uint32_t type;
    int fds[MESSAGE_FDS]; /* -1 where there is none */
    char *body;
    size_t size;
};

#define MESSAGE_BODY_MAX (16 * MIB)
#define AUTO_MESSAGE __attribute__((cleanup(message_done)))

/* `fds` are borrowed and may have gaps of -1. A large body travels in a memfd. */
int message_send(int socket, enum message_type type, const void *body, size_t size, const int *fds,
                 size_t fd_count);

/* ECONNRESET once the other side has gone. `message` needs message_done in either case. */
int message_receive(int socket, struct message *message);

/* Copies the body, which must have exactly this size. */
bool message_read(const struct message *message, void *data, size_t size);

void message_done(struct message *message);
