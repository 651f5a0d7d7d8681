/* Which message a worker may send, and when. */
#pragma once

#include "proto/worker.h"

/* How far the worker has come, by its own messages. */
enum jail_state {
    JAIL_PREPARED, /* it has no spec yet */
    JAIL_BUILDING,
    JAIL_CONFINED,
    JAIL_EXECUTING,
    JAIL_RUNNING,
    JAIL_OPEN,  /* a session's: the messages of proto/job.h come too */
    JAIL_CHORE, /* it builds no jail, and works on a stage */
    JAIL_OVER,  /* it has failed, ended or been called off: nothing more is heard */
};

/* Moves `state` on. Returns false, and leaves it, for a message that does not fit it. */
bool jail_state_accept(enum jail_state *state, const struct message *message);
