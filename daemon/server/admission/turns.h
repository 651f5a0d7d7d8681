/* Shares work that one tenant can cause in bulk: in turn between callers, then between a caller's
 * tenants, and with the rest of the loop in between. */
#pragma once

#include "daemon/server/admission/account.h"

struct turn {
    enum lane lane;
    struct account *tenant; /* the owner holds the reference */
    void (*run)(void *data);
    void *data;
    bool waiting;
    TAILQ_ENTRY(turn) link;
};

/* `run` is called once, from the event loop. Both accept a turn in either state. */
void turn_wait(struct turn *turn);
void turn_cancel(struct turn *turn);

/* Lets the lane go one turn sooner, so that it keeps up with what fills it. */
void turns_hurry(enum lane lane);
