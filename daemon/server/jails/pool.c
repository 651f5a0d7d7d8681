#include "daemon/server/jails/pool.h"

#include "daemon/server/base/loop.h"

#define STANDBY_MAX 32
#define RECENT_MAX 1024
#define RECENT_USEC (60 * USEC_PER_SEC)
/* Housekeeping waits until the caller has had its reply, or a short call has had the CPU. */
#define AFTER_CALL_USEC 500
#define AFTER_LAUNCH_USEC (5 * USEC_PER_MSEC)

struct shelf {
    TAILQ_HEAD(, jail) jails;
    size_t count;
};

static struct shelf prepared, standby, used, used_repeating;
static struct event *chores, *expiry;
static int64_t owed; /* workers to start: one that keeps failing is not replaced without end */
static bool want_network = true; /* what the last call needed */

static struct {
    uint64_t hash, usec;
} recent[RECENT_MAX];

static struct jail *unshelve(struct jail *jail)
{
    struct shelf *shelf = jail->owner;

    TAILQ_REMOVE(&shelf->jails, jail, link);
    shelf->count--;
    jail->tell = NULL;
    return jail;
}

static void on_idle_message(struct jail *jail, struct message *message)
{
    if (!message || message->type == MESSAGE_FAILED)
        jail_discard(unshelve(jail));
}

static void shelve(struct shelf *shelf, struct jail *jail)
{
    TAILQ_INSERT_TAIL(&shelf->jails, jail, link);
    shelf->count++;
    jail->owner = shelf;
    jail->tell = on_idle_message;
}

static void clear(struct shelf *shelf)
{
    while (shelf->count > 0)
        jail_discard(unshelve(TAILQ_FIRST(&shelf->jails)));
}

static void schedule(uint64_t usec)
{
    if (!evtimer_pending(chores, NULL) || usec == 0)
        timer_set(chores, usec);
}

static void want_more(void)
{
    owed = supervisor.mode == MODE_EMBEDDED ? 0 : supervisor.settings->config->pool;
}

static struct jail *furnish_next(const struct blueprint *blueprint, int caller_fd,
                                 struct error *err)
{
    struct jail *jail = TAILQ_FIRST(&prepared.jails);

    want_network = blueprint->own_network;
    want_more();
    if (jail)
        unshelve(jail);
    else if (jail_new(want_network, &jail, err) < 0)
        return NULL;
    if (jail_furnish(jail, blueprint, caller_fd, err) < 0) {
        jail_discard(jail);
        return NULL;
    }
    return jail;
}

static void on_expiry(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    uint64_t now = now_usec();
    struct jail *oldest;

    while ((oldest = TAILQ_FIRST(&standby.jails)) &&
           (oldest->due_usec <= now || standby.count > STANDBY_MAX))
        jail_discard(unshelve(oldest));
    if (oldest)
        timer_set(expiry, oldest->due_usec - now);
}

/* One piece of work a turn of the loop, so that requests come between. A failure is left for the
 * next call to meet and report. */
static void on_chores(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    const struct config *config = supervisor.settings->config;
    struct jail *last = TAILQ_FIRST(&used_repeating.jails), *next;
    struct error err;

    clear(&used);
    if (last) {
        if (!supervisor.stopping && (next = furnish_next(last->blueprint, -1, &err))) {
            next->due_usec = now_usec() + (uint64_t)config->standby_usec;
            shelve(&standby, next);
            on_expiry(-1, 0, NULL);
        }
        jail_discard(unshelve(last));
        schedule(0);
    } else if (!supervisor.stopping && owed > 0 && (int64_t)prepared.count < config->pool &&
               jail_new(want_network, &next, &err) == 0) {
        owed--;
        shelve(&prepared, next);
        schedule(0);
    }
}

void pool_init(void)
{
    TAILQ_INIT(&prepared.jails);
    TAILQ_INIT(&standby.jails);
    TAILQ_INIT(&used.jails);
    TAILQ_INIT(&used_repeating.jails);
    chores = timer_new(on_chores, NULL);
    expiry = timer_new(on_expiry, NULL);
    pool_flush();
}

int pool_take(const struct blueprint *blueprint, int caller_fd, bool may_be_standby,
              struct jail **ret_jail, enum jail_source *ret_source, struct error *err)
{
    struct jail *jail;

    TAILQ_FOREACH (jail, &standby.jails, link) {
        if (may_be_standby && blueprint_equal(jail->blueprint, blueprint)) {
            *ret_jail = unshelve(jail);
            *ret_source = JAIL_STANDBY;
            return 0;
        }
    }
    *ret_source = prepared.count > 0 ? JAIL_POOL : JAIL_BUILT;
    schedule(AFTER_LAUNCH_USEC);
    *ret_jail = furnish_next(blueprint, caller_fd, err);
    return *ret_jail ? 0 : -err->code;
}

/* Only a guess at what will come again: a collision costs one needless jail. */
static bool seen_lately(const struct blueprint *blueprint)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325), now = now_usec();

    for (size_t i = 0; i < blueprint->spec.size; i++)
        hash = (hash ^ (uint8_t)blueprint->spec.data[i]) * UINT64_C(0x100000001b3);
    for (const char *c = blueprint->tenant->name; *c; c++)
        hash = (hash ^ (uint8_t)*c) * UINT64_C(0x100000001b3);

    size_t slot = (hash >> 32) % RECENT_MAX;
    bool seen = recent[slot].hash == hash && now - recent[slot].usec < RECENT_USEC;
    recent[slot].hash = hash;
    recent[slot].usec = now;
    return seen;
}

void pool_retire(struct jail *jail, bool may_repeat)
{
    bool repeats = may_repeat && jail->blueprint->settings == supervisor.settings &&
                   supervisor.settings->config->standby_usec > 0 && seen_lately(jail->blueprint);

    shelve(repeats ? &used_repeating : &used, jail);
    if (used.count + used_repeating.count == 1)
        timer_set(chores, AFTER_CALL_USEC);
}

void pool_flush(void)
{
    clear(&prepared);
    clear(&standby);
    clear(&used);
    clear(&used_repeating);
    want_more();
    schedule(0);
}

void pool_count(struct metrics_gauges *gauges)
{
    gauges->pool = prepared.count;
    gauges->standby = standby.count;
}
