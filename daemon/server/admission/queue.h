/* Admission: which waiting call gets the next free slot. */
#pragma once

#include "daemon/server/admission/account.h"

struct ticket {
    struct account *tenant; /* the owner holds the reference */
    enum { TICKET_NONE, TICKET_WAITING, TICKET_RUNNING } state;
    TAILQ_ENTRY(ticket) link;
    void *owner;
};

/* Fails with EAGAIN if the call would have to wait in a queue that is full. */
int queue_join(struct ticket *ticket, struct error *err);

/* Gives the ticket whose turn it is a slot, or NULL if none can have one. */
struct ticket *queue_next(void);

/* Gives a slot to a call that runs already, whatever the budgets say. */
void queue_seat(struct ticket *ticket);

/* Gives up the place in the queue, or the slot. */
void queue_leave(struct ticket *ticket);
