/* Admission: which waiting call gets the next free slot. */
#pragma once

#include "daemon/server/admission/account.h"

struct ticket {
    struct account *tenant; /* the owner holds the reference */
    enum { TICKET_NONE, TICKET_WAITING, TICKET_RUNNING } state;
    bool is_spare; /* it never waits, and yields to those who do */
    bool yields;
    TAILQ_ENTRY(ticket) link; /* among those that wait, or among the running spares */
    void *owner;
};

/* The narrowest budget of running calls that is used up. */
struct shortage {
    const char *owner; /* tenant, caller or host; NULL if there is a slot */
    int64_t running;
};
struct shortage queue_shortage(const struct ticket *ticket);
/* Adds that budget to the message, and returns the negated code. */
int queue_blame_budget(const struct ticket *ticket, struct error *err);

/* Fails with EAGAIN if the call would have to wait in a queue that is full, or is a spare. */
int queue_join(struct ticket *ticket, struct error *err);

/* Gives the ticket whose turn it is a slot, or NULL if none can have one. */
struct ticket *queue_next(void);

/* Gives a slot to a call that runs already, whatever the budgets say. */
void queue_seat(struct ticket *ticket);

/* A spare that holds a slot which a call waits for, or NULL. Its owner has to end it. */
struct ticket *queue_next_to_yield(void);

/* Makes a spare an ordinary call. */
void queue_claim(struct ticket *ticket);

/* Gives up the place in the queue, or the slot. */
void queue_leave(struct ticket *ticket);
