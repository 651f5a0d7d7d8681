#include "daemon/server/stages/sweep.h"

#include "daemon/server/base/log.h"
#include "daemon/server/base/loop.h"
#include "daemon/server/jails/jail.h"
#include "daemon/server/stages/chore.h"
#include "proto/platform.h"

#define PAUSE_LEAST_USEC (100 * USEC_PER_MSEC)
#define PAUSE_MOST_USEC (3600 * USEC_PER_SEC)

static struct event *expiry, *soon;
static bool is_running, is_wanted;

static void want(void)
{
    is_wanted = true;
    if (!is_running && !evtimer_pending(soon, NULL))
        timer_set(soon, platform.traits.is_lasting ? PAUSE_LEAST_USEC : 0);
}

static void on_ended(void *data UNUSED, json_t *reply, size_t bytes UNUSED, const struct error *err)
{
    if (err)
        log_line(LOG_WARNING, "old stages were not removed: %s", err->message);
    json_decref(reply);
    is_running = false;
    if (is_wanted)
        want();
}

static void on_soon(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    struct caller *root = caller_new(&(struct caller_event){ 0 }, -1);
    struct chore *chore;
    struct error err;

    is_wanted = false;
    is_running = true;
    if (chore_start(root, &(struct stage_spec){ .verb = STAGE_SWEEP }, NULL,
                    (struct chore_watch){ .ended = on_ended }, &chore, &err) < 0)
        on_ended(NULL, NULL, 0, &err);
    caller_unref(root);
}

static void on_expiry(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    want();
    sweep_plan();
}

void sweep_plan(void)
{
    uint64_t usec = (uint64_t)current_settings->config->stage_expiry_usec;

    evtimer_del(expiry);
    if (usec > 0 && platform.traits.is_lasting)
        timer_set(expiry, MIN(usec / 4 + PAUSE_LEAST_USEC, PAUSE_MOST_USEC));
}

void sweep_init(void)
{
    expiry = timer_new(on_expiry, NULL);
    soon = timer_new(on_soon, NULL);
    jail_on_leftovers = want;
    if (platform.has_stages)
        want();
    sweep_plan();
}

bool sweep_is_due(void)
{
    return is_wanted;
}
