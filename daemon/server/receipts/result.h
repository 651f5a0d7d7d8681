/* How a command or a session ended: plain facts, from which its receipt is made. */
#pragma once

#include "daemon/server/jails/facts.h"

#define PROGRAM_MAX 256
#define CANCEL_REASON_MAX 128

/* Why the server ended a command. */
enum stop {
    STOP_NONE,
    STOP_TIMEOUT,
    STOP_CPU_TIME,
    STOP_CANCELED,
    STOP_INTERRUPTED,
    STOP_SYSCALL,
    STOP_IDLE
};

struct output_size {
    int64_t bytes; /* -1 if that is not known */
    bool truncated;
};

struct result {
    char id[REQUEST_ID_MAX + 1];
    char program[PROGRAM_MAX + 1]; /* UTF-8 */
    struct permit *permit;
    const char *session; /* the id of the one that it ran in, or is; or NULL */
    bool is_session;
    bool is_sessions_stop; /* `stop` is why its session ended */
    bool is_for_stage;     /* it was canceled since a chore needed its session's stage */
    bool has_yielded;      /* it was a spare, and was canceled since a call waited for its slot */
    bool lost_output;      /* to the end of an earlier server */
    int64_t idle_usec;     /* a session's timeout */

    uint64_t received_usec, launched_usec, started_usec, ended_usec, started_at_usec;
    enum stop stop;
    int64_t canceled_by; /* the uid that sent Cancel, or -1: the caller hung up */
    char cancel_reason[CANCEL_REASON_MAX + 1]; /* the words of that Cancel; may be empty */
    bool failed;
    struct failure failure;
    struct jail_facts jail;
    struct output_size out, err;
};

int64_t result_wall_usec(const struct result *result); /* -1 if it never started */
