/* How a command ended: plain facts, from which its receipt is made. */
#pragma once

#include "daemon/server/jails/facts.h"

#define PROGRAM_MAX 256

/* Why the server ended a command. */
enum stop { STOP_NONE, STOP_TIMEOUT, STOP_CPU_TIME, STOP_CANCELED, STOP_INTERRUPTED, STOP_SYSCALL };

struct output_size {
    int64_t bytes; /* -1 if that is not known */
    bool truncated;
};

struct result {
    char id[REQUEST_ID_MAX + 1];
    char program[PROGRAM_MAX + 1]; /* UTF-8 */
    struct permit *permit;

    uint64_t received_usec, launched_usec, started_usec, ended_usec, started_at_usec;
    enum stop stop;
    int64_t canceled_by; /* the uid that sent Cancel, or -1: the caller hung up */
    bool failed;
    struct failure failure;
    struct jail_facts jail;
    struct output_size out, err;
};
