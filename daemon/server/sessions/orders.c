#include "daemon/server/sessions/orders.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct order {
    enum job_message_type type;
    uint64_t number;
    struct pack body;
    int fds[3];
    TAILQ_ENTRY(order) link;
};

static void order_free(struct session *session, struct order *order)
{
    TAILQ_REMOVE(&session->orders, order, link);
    free(order->body.data);
    free(order);
}

/* If pid 1 has gone, that is about to be heard. Any other failure is a lack that will pass. */
bool orders_flush(struct session *session)
{
    for (struct order *order = TAILQ_FIRST(&session->orders), *next; order; order = next) {
        int r = message_send(session->jail->control_fd, order->type, order->body.data,
                             order->body.size, order->fds, ARRAY_LEN(order->fds));
        if (r < 0 && r != -EPIPE && r != -ECONNRESET)
            return false;
        next = TAILQ_NEXT(order, link);
        order_free(session, order);
    }
    return true;
}

void orders_send(struct session *session, enum job_message_type type, struct job_order order,
                 const struct pack *command, const int *fds)
{
    struct order *new = must_calloc(1, sizeof(*new));
    bool is_first = TAILQ_EMPTY(&session->orders);

    *new = (struct order){ .type = type, .number = order.number, .fds = { -1, -1, -1 } };
    pack_bytes(&new->body, &order, sizeof(order));
    if (command)
        pack_bytes(&new->body, command->data, command->size);
    if (fds)
        memcpy(new->fds, fds, sizeof(new->fds));
    TAILQ_INSERT_TAIL(&session->orders, new, link);
    if (is_first && !orders_flush(session))
        session_wake(session);
}

void orders_forget(struct session *session, enum job_message_type type, uint64_t number)
{
    for (struct order *order = TAILQ_FIRST(&session->orders), *next; order; order = next) {
        next = TAILQ_NEXT(order, link);
        if (order->type == type && order->number == number)
            order_free(session, order);
    }
}

void orders_forget_all(struct session *session)
{
    for (struct order *order = TAILQ_FIRST(&session->orders), *next; order; order = next) {
        next = TAILQ_NEXT(order, link);
        order_free(session, order);
    }
}
