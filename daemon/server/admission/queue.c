/* Weighted turns, first between callers and then between a caller's tenants, so that a caller gains
 * nothing by inventing tenants.
 *
 * Each turn moves an account's `pass` on by 1/weight, and its parent's `clock` by 1/(the weights of
 * all who could have taken it). The lowest pass goes next. An account that starts waiting starts at
 * the clock: it has saved up nothing, and owes nothing for another's flood. */

#include "daemon/server/admission/queue.h"

#include "lib/policy/plans.h"

#include <errno.h>

static const char *const owners[] = { "tenant", "caller", "host" };
static TAILQ_HEAD(, ticket) spares = TAILQ_HEAD_INITIALIZER(spares);

static bool has_slot(const struct account *account)
{
    return account->budget.running == 0 || account->running < account->budget.running;
}

struct shortage queue_shortage(const struct ticket *ticket)
{
    size_t level = 0;

    for (const struct account *account = ticket->tenant; account && level < ARRAY_LEN(owners);
         account = account->parent, level++)
        if (!has_slot(account))
            return (struct shortage){ owners[level], account->budget.running };
    return (struct shortage){ 0 };
}

int queue_blame_budget(const struct ticket *ticket, struct error *err)
{
    struct shortage shortage = queue_shortage(ticket);

    if (!shortage.owner)
        return -err->code;
    struct blame plan = has_slot(ticket->tenant)
                            ? (struct blame){ "" }
                            : blame_for_budget(&ticket->tenant->budget, "running");
    return error_set(err, err->code, "%s; the %s's budget \"running\" of %lld%s is used up",
                     err->message, shortage.owner, (long long)shortage.running, plan.text);
}

int queue_join(struct ticket *ticket, struct error *err)
{
    bool waits = queue_shortage(ticket).owner;
    size_t level = 0;

    if (waits && ticket->is_spare && error_set(err, EAGAIN, "a spare does not wait for a slot"))
        return queue_blame_budget(ticket, err);
    for (const struct account *account = ticket->tenant;
         waits && account && level < ARRAY_LEN(owners); account = account->parent, level++)
        if (account->budget.queued > 0 && account->queued >= account->budget.queued) {
            error_set(err, EAGAIN, "the %s's queue is full with %lld calls%s", owners[level],
                      (long long)account->queued,
                      blame_for_budget(&account->budget, "queued").text);
            return queue_blame_budget(ticket, err);
        }

    for (struct account *account = ticket->tenant; account; account = account->parent)
        if (account->queued++ == 0 && account->parent) {
            account->pass = MAX(account->pass, account->parent->clock);
            TAILQ_INSERT_TAIL(&account->parent->queued_children, account, queued_link);
        }
    TAILQ_INSERT_TAIL(&ticket->tenant->waiting, ticket, link);
    ticket->state = TICKET_WAITING;
    return 0;
}

static bool can_start(const struct account *account)
{
    const struct account *child;

    if (account->queued == 0 || !has_slot(account))
        return false;
    TAILQ_FOREACH (child, &account->queued_children, queued_link)
        if (has_slot(child))
            return true;
    return TAILQ_EMPTY(&account->queued_children);
}

static struct account *take_turn(struct account *parent)
{
    static uint64_t turns;
    struct account *best = NULL, *child;
    int64_t weights = 0;

    TAILQ_FOREACH (child, &parent->queued_children, queued_link) {
        if (!can_start(child))
            continue;
        weights += child->budget.weight;
        if (!best || child->pass < best->pass ||
            (child->pass <= best->pass && child->last_turn < best->last_turn))
            best = child;
    }
    if (best) {
        best->pass = MAX(best->pass, parent->clock) + 1.0 / (double)best->budget.weight;
        best->last_turn = ++turns;
        parent->clock += 1.0 / (double)weights;
    }
    return best;
}

struct ticket *queue_next(void)
{
    struct account *host = account_host();
    struct account *caller = host->queued > 0 && has_slot(host) ? take_turn(host) : NULL;
    struct account *tenant = caller ? take_turn(caller) : NULL;

    if (!tenant)
        return NULL;
    struct ticket *ticket = TAILQ_FIRST(&tenant->waiting);
    queue_leave(ticket);
    queue_seat(ticket);
    return ticket;
}

void queue_seat(struct ticket *ticket)
{
    for (struct account *account = ticket->tenant; account; account = account->parent) {
        account->running++;
        account->admitted++;
    }
    ticket->state = TICKET_RUNNING;
    if (ticket->is_spare)
        TAILQ_INSERT_HEAD(&spares, ticket, link);
}

/* Its free slots, once those that are yielding have gone. */
static int64_t room_in(const struct account *account)
{
    if (account->budget.running == 0)
        return INT64_MAX;
    return MAX(account->budget.running - account->running + account->yielding, 0);
}

/* For each account with waiting calls: how many of them no budget below it holds back. */
static void count_demand(void)
{
    struct account *host = account_host(), *caller, *tenant;

    host->demand = 0;
    TAILQ_FOREACH (caller, &host->queued_children, queued_link) {
        caller->demand = 0;
        TAILQ_FOREACH (tenant, &caller->queued_children, queued_link) {
            tenant->demand = tenant->queued;
            caller->demand += MIN(tenant->demand, room_in(tenant));
        }
        host->demand += MIN(caller->demand, room_in(caller));
    }
}

static bool is_in_the_way(const struct ticket *spare)
{
    for (const struct account *account = spare->tenant; account; account = account->parent)
        if (account->queued > 0 && !has_slot(account) && account->demand > room_in(account))
            return true;
    return false;
}

struct ticket *queue_next_to_yield(void)
{
    struct ticket *ticket = account_host()->queued > 0 ? TAILQ_FIRST(&spares) : NULL;

    if (ticket)
        count_demand();
    while (ticket && !is_in_the_way(ticket))
        ticket = TAILQ_NEXT(ticket, link);
    if (!ticket)
        return NULL;
    queue_claim(ticket);
    ticket->yields = true;
    for (struct account *account = ticket->tenant; account; account = account->parent)
        account->yielding++;
    return ticket;
}

void queue_claim(struct ticket *ticket)
{
    if (ticket->is_spare && ticket->state == TICKET_RUNNING)
        TAILQ_REMOVE(&spares, ticket, link);
    ticket->is_spare = false;
}

void queue_leave(struct ticket *ticket)
{
    if (ticket->state == TICKET_WAITING)
        TAILQ_REMOVE(&ticket->tenant->waiting, ticket, link);
    else
        queue_claim(ticket);
    for (struct account *account = ticket->tenant; account; account = account->parent) {
        if (ticket->state == TICKET_WAITING && --account->queued == 0 && account->parent)
            TAILQ_REMOVE(&account->parent->queued_children, account, queued_link);
        account->running -= ticket->state == TICKET_RUNNING;
        account->yielding -= ticket->yields;
    }
    ticket->yields = false;
    ticket->state = TICKET_NONE;
}
