#include "daemon/server/lifecycle.h"

#include "daemon/monitor/listener.h"
#include "daemon/monitor/view.h"
#include "daemon/server/base/background.h"
#include "daemon/server/base/log.h"
#include "daemon/server/base/loop.h"
#include "daemon/server/commands/command.h"
#include "daemon/server/config/settings_review.h"
#include "daemon/server/log/receipt_log.h"
#include "lib/text/text.h"

#include <signal.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#define STATUS_USEC USEC_PER_SEC
#define LAST_REPLIES_USEC (2 * USEC_PER_SEC)
#define STOP_POLL_USEC 250

static const struct sources *sources;
static struct event *status_timer, *stop_timer;
static uint64_t status_usec = STATUS_USEC, drain_end_usec, replies_end_usec;

/* A background thread has this while `active`. */
static struct {
    bool active, again;
    struct settings *loaded;
    struct template view;
    struct error err;
} reload;
static struct error last_reload;

static int load(struct settings **ret_settings, struct error *err)
{
    static bool existed; /* a file that goes missing must not lift its ceilings */
    struct stat status;

    existed |= lstat(sources->config_path, &status) == 0;
    int r = settings_load(sources->config_path, sources->config_optional && !existed, ret_settings,
                          err);

    if (r == 0 && sources->max_running > 0)
        (*ret_settings)->config->budget.running = sources->max_running;
    return r;
}

int lifecycle_load(const struct sources *from, struct error *err)
{
    sources = from;
    return load(&supervisor.settings, err);
}

size_t lifecycle_review(void)
{
    AUTO_STRV struct strv lines = { 0 };

    settings_find_faults(supervisor.settings, &lines);
    size_t faults = lines.count;
    settings_find_unheld(supervisor.settings, &lines);
    for (size_t i = 0; i < lines.count; i++)
        log_line(LOG_WARNING, "%s: %s", i < faults ? sources->config_path : "warning",
                 lines.items[i]);
    return faults;
}

static void report_status(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    const struct account *host = account_host();
    AUTO_FREE char *fault = text_printable(last_reload.code ? last_reload.message : "");

    sd_notifyf(false, "WATCHDOG=1\nSTATUS=%s%lld running, %lld queued%s%s",
               supervisor.stopping ? "stopping: " : "", (long long)host->running,
               (long long)host->queued, fault[0] ? "; the last reload failed: " : "", fault);
    if (supervisor.mode == MODE_SERVICE)
        timer_set(status_timer, status_usec);
}

static void apply_budget(void)
{
    struct error err;

    account_set_budget(account_host(), &supervisor.settings->config->budget);
    if (account_use_cgroup(account_host(), &err) < 0)
        log_line(LOG_WARNING, "%s", err.message);
    else
        account_leave_cgroup(account_host());
}

static void run_reload(void *data UNUSED)
{
    reload.loaded = NULL;
    if (load(&reload.loaded, &reload.err) == 0 &&
        template_build(reload.loaded, &reload.view, &reload.err) < 0) {
        settings_unref(reload.loaded);
        reload.loaded = NULL;
    }
}

static void on_reload(evutil_socket_t number, short what, void *data);

static void reloaded(void *data UNUSED)
{
    const struct config *old = supervisor.settings->config,
                        *new = reload.loaded ? reload.loaded->config : NULL;

    reload.active = false;
    last_reload = new ? (struct error){ 0 } : reload.err;
    if (new) {
        if (new->uid_first != old->uid_first || new->uid_count != old->uid_count)
            log_line(LOG_WARNING, "a change of \"uids\" takes effect at the next start");
        settings_unref(supervisor.settings);
        supervisor.settings = reload.loaded;
        if (supervisor.log)
            receipt_log_configure(supervisor.log, new);
        lifecycle_review();
        apply_budget();
        template_use(reload.view);
        call_review_waiting();
        log_line(LOG_INFO, "reloaded the configuration and the policies");
    } else {
        log_line(LOG_ERR, "reload failed, so the old settings stay in force: %s",
                 reload.err.message);
    }
    sd_notify(false, "READY=1");
    report_status(-1, 0, NULL);
    if (reload.again)
        on_reload(SIGHUP, 0, NULL);
}

static void on_reload(evutil_socket_t number UNUSED, short what UNUSED, void *data UNUSED)
{
    reload.again = reload.active;
    if (reload.active || supervisor.stopping)
        return;
    reload.active = true;
    sd_notify(false, "RELOADING=1");
    background_run(run_reload, reloaded, NULL);
}

static void watch_stop(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    uint64_t now = now_usec();
    struct call *call;

    TAILQ_FOREACH (call, &calls, link)
        if (call->state == CALL_QUEUED || now >= drain_end_usec)
            call_stop(call, STOP_INTERRUPTED);
    if (!TAILQ_EMPTY(&calls)) {
        timer_set(stop_timer, 20 * USEC_PER_MSEC);
        return;
    }
    /* Open connections could feed and signal the draining calls; now they go too. */
    if (replies_end_usec == 0) {
        replies_end_usec = now + LAST_REPLIES_USEC;
        connection_close_idle();
        pool_flush();
    }
    if (now >= replies_end_usec || (connection_count() == 0 && jail_count() == 0))
        event_base_loopbreak(supervisor.base);
    else
        timer_set(stop_timer, STOP_POLL_USEC);
}

/* A second signal, or the end of an embedded run's client, cuts the draining short. */
static void on_stop(evutil_socket_t fd UNUSED, short what, void *data)
{
    bool at_once = supervisor.stopping || (what & EV_READ);

    if (what & EV_READ)
        event_del(data);
    drain_end_usec =
        now_usec() + (at_once ? 0 : (uint64_t)supervisor.settings->config->drain_timeout_usec);
    supervisor.stopping = true;
    sd_notify(false, "STOPPING=1");
    listener_close();
    pool_flush();
    watch_stop(-1, 0, NULL);
}

void lifecycle_run(void)
{
    struct event *events[] = {
        event_watch(SIGHUP, EV_SIGNAL, on_reload, NULL),
        event_watch(SIGTERM, EV_SIGNAL, on_stop, NULL),
        event_watch(SIGINT, EV_SIGNAL, on_stop, NULL),
        supervisor.mode == MODE_EMBEDDED
            ? event_watch(EMBEDDED_LIFELINE_FD, EV_READ, on_stop, event_self_cbarg())
            : NULL,
    };
    uint64_t watchdog_usec;
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (sd_watchdog_enabled(false, &watchdog_usec) > 0)
        status_usec = MIN(status_usec, watchdog_usec / 2);
    status_timer = timer_new(report_status, NULL);
    stop_timer = timer_new(watch_stop, NULL);
    if (supervisor.mode != MODE_EMBEDDED) /* its stderr is the tool's */
        lifecycle_review();
    apply_budget();
    listener_start();
    sd_notify(false, "READY=1");
    report_status(-1, 0, NULL);
    log_line(LOG_INFO, "listening on %s", supervisor.socket_path);

    event_base_dispatch(supervisor.base);
    sigfillset(&none); /* a late signal must not cut the clean-up short */
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (size_t i = 0; i < ARRAY_LEN(events); i++)
        event_drop(&events[i]);
}
