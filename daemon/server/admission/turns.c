#include "daemon/server/admission/turns.h"

#include "daemon/server/base/loop.h"

#include <unistd.h>

/* Output is relayed for this long before the loop looks at anything else. */
#define OUTPUT_SLICE_USEC 500
/* About what the kernel takes to end a call or a jail, so that the processors keep some room. */
#define ENDING_USEC (4 * USEC_PER_MSEC)

static struct pace {
    struct event *timer;
    uint64_t slice_usec, pause_usec, next_usec;
    unsigned extra_turns;
} paces[LANE_COUNT];

static bool is_idle(const struct account *account, enum lane lane)
{
    return TAILQ_EMPTY(&account->lanes[lane].turns) && TAILQ_EMPTY(&account->lanes[lane].children);
}

/* With `to_the_back`, accounts that still wait lose their place. */
static void take_out(struct turn *turn, bool to_the_back)
{
    enum lane lane = turn->lane;

    turn->waiting = false;
    TAILQ_REMOVE(&turn->tenant->lanes[lane].turns, turn, link);
    for (struct account *account = turn->tenant; account->parent; account = account->parent) {
        bool waits = !is_idle(account, lane);
        if (!waits || to_the_back)
            TAILQ_REMOVE(&account->parent->lanes[lane].children, account, lanes[lane].link);
        if (waits && to_the_back)
            TAILQ_INSERT_TAIL(&account->parent->lanes[lane].children, account, lanes[lane].link);
    }
}

static void run_next(enum lane lane)
{
    struct account *caller = TAILQ_FIRST(&account_host()->lanes[lane].children);
    struct account *tenant = TAILQ_FIRST(&caller->lanes[lane].children);
    struct turn *turn = TAILQ_FIRST(&tenant->lanes[lane].turns);

    take_out(turn, true);
    turn->run(turn->data);
}

static void on_timer(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct pace *pace = data;
    enum lane lane = (enum lane)(pace - paces);
    uint64_t end_usec = now_usec() + pace->slice_usec;

    pace->next_usec = end_usec - pace->slice_usec + pace->pause_usec;
    for (unsigned turns = 0; !is_idle(account_host(), lane); turns++) {
        if (turns > pace->extra_turns && now_usec() >= end_usec)
            break;
        run_next(lane);
    }
    pace->extra_turns = 0;
    event_del(pace->timer); /* a turn that waits again must not run before the loop has looked */
    if (!is_idle(account_host(), lane))
        timer_set(pace->timer, pace->pause_usec);
}

static void start(struct pace *pace, enum lane lane)
{
    uint64_t now = now_usec();

    if (!pace->timer) {
        pace->timer = timer_new(on_timer, pace);
        pace->slice_usec = lane == LANE_OUTPUT ? OUTPUT_SLICE_USEC : 0;
        pace->pause_usec =
            lane == LANE_OUTPUT ? 0 : ENDING_USEC / MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    }
    if (evtimer_pending(pace->timer, NULL))
        return;
    if (now < pace->next_usec)
        timer_set(pace->timer, pace->next_usec - now);
    else
        event_active(pace->timer, EV_TIMEOUT, 0);
}

void turn_wait(struct turn *turn)
{
    enum lane lane = turn->lane;
    struct account *tenant = turn->tenant, *caller = tenant->parent;

    if (turn->waiting)
        return;
    if (is_idle(caller, lane))
        TAILQ_INSERT_TAIL(&caller->parent->lanes[lane].children, caller, lanes[lane].link);
    if (is_idle(tenant, lane))
        TAILQ_INSERT_TAIL(&caller->lanes[lane].children, tenant, lanes[lane].link);
    TAILQ_INSERT_TAIL(&tenant->lanes[lane].turns, turn, link);
    turn->waiting = true;
    start(&paces[lane], lane);
}

void turn_cancel(struct turn *turn)
{
    if (turn->waiting)
        take_out(turn, false);
}

void turns_hurry(enum lane lane)
{
    paces[lane].extra_turns += !is_idle(account_host(), lane);
}
