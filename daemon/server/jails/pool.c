#include "daemon/server/jails/pool.h"

#include "daemon/server/base/loop.h"
#include "proto/platform.h"

#include <string.h>

#define STANDBY_MAX 32
#define RECENT_MAX 1024
#define RECENT_USEC (60 * USEC_PER_SEC)
/* Upkeep waits until the caller has had its reply, or a short call has had the CPU. */
#define AFTER_REPLY_USEC 1000
#define AT_LATEST_USEC (10 * USEC_PER_MSEC)

struct jail_list {
    TAILQ_HEAD(, jail) jails;
    size_t count;
};

/* A used jail waits for the upkeep, and is then ending until it is its turn. */
static struct jail_list prepared, standby, used, ending;
static struct jail_list *const all_lists[] = { &prepared, &standby, &used, &ending };
static struct event *upkeep, *expiry;
static int64_t owed; /* workers to start: one that keeps failing is not replaced without end */
static bool want_network = true; /* what the last call needed */
static bool works_ahead, has_ordered;

static struct {
    uint64_t hash, usec;
} recent[RECENT_MAX];

static struct jail *take_out(struct jail *jail)
{
    struct jail_list *list = jail->owner;

    TAILQ_REMOVE(&list->jails, jail, link);
    list->count--;
    jail->tell = NULL;
    turn_cancel(&jail->turn);
    return jail;
}

static void discard(void *jail)
{
    jail_discard(take_out(jail));
}

static void on_idle_event(struct jail *jail, enum jail_event event UNUSED)
{
    discard(jail);
}

static void put_in(struct jail_list *list, struct jail *jail)
{
    TAILQ_INSERT_TAIL(&list->jails, jail, link);
    list->count++;
    jail->owner = list;
    jail->tell = on_idle_event;
}

/* The first that has not died unnoticed. */
static struct jail *first_alive(struct jail_list *list)
{
    struct jail *jail;

    while ((jail = TAILQ_FIRST(&list->jails)) && jail_is_over(jail))
        discard(jail);
    return jail;
}

static void schedule(uint64_t usec)
{
    if (!evtimer_pending(upkeep, NULL) || usec == 0)
        timer_set(upkeep, usec);
}

static void want_more(void)
{
    owed = works_ahead && platform.traits.is_lasting ? current_settings->config->pool : 0;
}

static struct jail *launch_next(struct permit *permit, const struct jail *last, struct error *err)
{
    monitor_settle();
    struct jail *jail = first_alive(&prepared);

    if (permit->spec.stage.verb <= STAGE_USE)
        want_network = permit->spec.n.own_network;
    want_more();
    if (jail)
        take_out(jail);
    else if (jail_order(permit->spec.n.own_network, err) < 0 || jail_new(&jail, err) < 0)
        return NULL;
    if (jail_launch(jail, permit, last, err) < 0) {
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
        discard(oldest);
    if (oldest)
        timer_set(expiry, oldest->due_usec - now);
}

static uint64_t add_to_hash(uint64_t hash, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ (uint8_t)bytes[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* Only a guess at what will come again: a collision costs one needless jail. */
static bool seen_lately(const struct permit *permit)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325) ^ permit->caller->identity.uid, now = now_usec();

    hash = add_to_hash(hash, permit->packed_spec.data, permit->packed_spec.size);
    hash = add_to_hash(hash, permit->tenant_name, strlen(permit->tenant_name));
    STRV_FOREACH (host, &permit->grants.hosts)
        hash = add_to_hash(hash, *host, strlen(*host));

    size_t slot = (hash >> 32) % RECENT_MAX;
    bool seen = recent[slot].hash == hash && now - recent[slot].usec < RECENT_USEC;
    recent[slot].hash = hash;
    recent[slot].usec = now;
    return seen;
}

static void make_standby(const struct jail *last)
{
    struct permit *permit = last->permit;
    int64_t standby_usec = current_settings->config->standby_usec;
    struct error err;

    /* A secret's value is not held for a call that may never come. */
    if (!works_ahead || grants_need_authority(&permit->grants) ||
        jail_spec_has_layers(&permit->spec) || permit->settings != current_settings ||
        standby_usec == 0 || !seen_lately(permit))
        return;
    struct jail *jail = launch_next(permit, last, &err);
    if (jail) {
        jail->due_usec = now_usec() + (uint64_t)standby_usec;
        put_in(&standby, jail);
        on_expiry(-1, 0, NULL);
    }
}

static void end_in_turn(struct jail *jail)
{
    put_in(&ending, jail);
    jail->turn = (struct turn){ LANE_ENDING, jail->permit->tenant, discard, .data = jail };
    turn_wait(&jail->turn);
}

static void on_prepared(void)
{
    struct jail *jail;
    struct error err;

    has_ordered = false;
    if (jail_new(&jail, &err) == 0) {
        put_in(&prepared, jail);
        schedule(0);
    }
}

/* One piece of work a turn of the loop, so that requests come between. A failure is left for the
 * next call to meet and report. */
static void on_upkeep(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    struct jail *jail = TAILQ_FIRST(&used.jails);
    struct error err;

    if (jail) {
        if (!jail->facts.report.terminated) /* calls that were ended in bulk are not repeated */
            make_standby(jail);
        end_in_turn(take_out(jail));
        schedule(0);
    } else if (!has_ordered && owed > 0 &&
               (int64_t)prepared.count < current_settings->config->pool &&
               jail_order(want_network, &err) == 0) {
        owed--;
        has_ordered = true;
        monitor_end_ask_later(on_prepared);
    }
}

void pool_init(void)
{
    for (size_t i = 0; i < ARRAY_LEN(all_lists); i++)
        TAILQ_INIT(&all_lists[i]->jails);
    upkeep = timer_new(on_upkeep, NULL);
    expiry = timer_new(on_expiry, NULL);
    works_ahead = true;
    pool_flush();
}

static struct jail *find_standby(const struct permit *permit)
{
    struct jail *jail;

    TAILQ_FOREACH (jail, &standby.jails, link)
        if (jail->mounts_id == permit->caller->mounts_id &&
            permit_same_jail(jail->permit, permit) && !jail_is_over(jail))
            return jail;
    return NULL;
}

int pool_take(struct permit *permit, bool may_be_standby, struct jail **ret_jail,
              enum jail_source *ret_source, struct error *err)
{
    struct jail *jail = may_be_standby ? find_standby(permit) : NULL;

    if (jail && jail->proxy && !proxy_is_as_new(jail->proxy)) {
        discard(jail);
        jail = NULL;
    }
    if (jail) {
        *ret_source = JAIL_STANDBY;
        jail_replace_permit(take_out(jail), permit);
        if (jail_recheck(jail, err) < 0) {
            jail_discard(jail);
            jail = NULL;
        }
    } else {
        *ret_source = first_alive(&prepared) ? JAIL_POOL : JAIL_BUILT;
        schedule(AT_LATEST_USEC);
        jail = launch_next(permit, NULL, err);
    }
    if (!jail)
        return -err->code;
    turns_hurry(LANE_ENDING);
    budgets_watch(&jail->budgets, permit->tenant);
    *ret_jail = jail;
    return 0;
}

void pool_retire(struct jail *jail)
{
    if (!jail->facts.has_report || jail->reaped || !works_ahead) {
        jail_discard(jail);
        return;
    }
    if (used.count >= STANDBY_MAX) /* the upkeep is behind */
        end_in_turn(take_out(TAILQ_FIRST(&used.jails)));
    put_in(&used, jail);
    schedule(AT_LATEST_USEC);
}

void pool_note_reply(void)
{
    if (used.count > 0)
        timer_set(upkeep, used.count == 1 ? AFTER_REPLY_USEC : 0);
}

void pool_flush(void)
{
    monitor_settle();
    for (size_t i = 0; i < ARRAY_LEN(all_lists); i++)
        while (all_lists[i]->count > 0)
            discard(TAILQ_FIRST(&all_lists[i]->jails));
    want_more();
    schedule(0);
}

void pool_stop(void)
{
    works_ahead = false;
    pool_flush();
}

void pool_count(struct metrics_gauges *gauges)
{
    gauges->pool = prepared.count;
    gauges->standby = standby.count;
}
