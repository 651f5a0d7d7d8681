#include "daemon/server/lifecycle.h"

#include "daemon/server/base/log.h"
#include "daemon/server/base/loop.h"
#include "daemon/server/commands/table.h"
#include "daemon/server/stages/chore.h"
#include "daemon/server/stages/sweep.h"
#include "daemon/server/wire/methods.h"
#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define SETTLE_USEC (200 * USEC_PER_MSEC) /* a package replaces many files of the view at once */
#define LAST_REPLIES_USEC (2 * USEC_PER_SEC)
#define URGENT_EVENTS_MAX 256
#define DRAIN_POLL_USEC (20 * USEC_PER_MSEC)
#define STOP_POLL_USEC 250

static struct event *status_timer, *settle_timer, *stop_timer;
static uint64_t drain_end_usec, replies_end_usec;
static int newest_watch;
static bool leaves_sessions;

/* From the moment that it leaves for being idle, the server reads no connection. A client whose
 * request is unread can safely take it to the next supervisor. */
static struct event *idle_timer;
static uint64_t busy_usec;
static bool leaves_idle;

/* Given up for a moment when the next event comes, so that a caller can always be told no. */
static int spare_fds[2] = { -1, -1 };

static void on_status(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    const struct account *host = account_host();

    monitor_tell(MONITOR_STATUS, (struct monitor_request){ .running = (uint32_t)host->running,
                                                           .queued = (uint32_t)host->queued });
    timer_set(status_timer, platform.tick_usec);
}

static void apply_settings(void)
{
    struct error err;

    newest_watch = MAX(newest_watch, current_settings->watch.newest);
    current_settings->watch.newest = newest_watch; /* watches are never removed */
    account_set_budget(account_host(), &current_settings->config->budget);
    if (account_use_cgroup(account_host(), &err) < 0)
        log_line(LOG_WARNING, "%s", err.message);
    else
        account_leave_cgroup(account_host());
}

static void on_settings(int fd)
{
    struct settings *settings = NULL;
    struct error err;

    if (settings_unpack(fd, &settings, &err) < 0)
        log_line(LOG_ERR, "%s", err.message);
    if (monitor_ask(MONITOR_TAKE_SETTINGS, (struct monitor_request){ .flag = settings != NULL },
                    NULL, NULL, NULL, &err) < 0)
        _exit(1); /* the monitor gives them to the next server */
    if (!settings)
        return;
    settings_unref(current_settings);
    current_settings = settings;
    apply_settings();
    log_writer_configure(settings->config);
    pool_flush();
    sweep_plan();
    commands_review_waiting();
}

static void on_settled(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    if (!commands_are_refused)
        monitor_tell(MONITOR_REBUILD_VIEW, (struct monitor_request){ 0 });
}

static void on_view_changed(evutil_socket_t fd, short what UNUSED, void *data UNUSED)
{
    if (view_watch_read(fd, &current_settings->watch) && !evtimer_pending(settle_timer, NULL))
        timer_set(settle_timer, SETTLE_USEC);
}

/* Returns whether any is left to wait for. In a session that the next server takes over, a command
 * that runs is waited for only while it has a connection and the drain lasts. */
static bool stop_commands(bool is_drained)
{
    struct command *command;
    bool waits = false;

    TAILQ_FOREACH (command, &commands, link) {
        bool goes_on = leaves_sessions && command->session && command->state != COMMAND_QUEUED;
        if (!goes_on && (command->state == COMMAND_QUEUED || is_drained))
            command_stop(command, STOP_INTERRUPTED);
        waits |=
            !goes_on || !(is_drained || (command->detaches && command->state == COMMAND_RUNNING));
    }
    return waits;
}

/* Returns how many stay for the next server, or -1 while any is still to end. Once the drain is
 * over, the next server can finish a close too. */
static ssize_t stop_sessions(bool is_drained)
{
    enum session_state last_to_stay = leaves_sessions && is_drained ? SESSION_KILLED : SESSION_OPEN;
    struct session *session;
    ssize_t staying = 0;

    TAILQ_FOREACH (session, &sessions, link) {
        if (!leaves_sessions || session->state == SESSION_OPENING)
            session_stop(session, STOP_INTERRUPTED, -1);
        staying = staying < 0 || session->state > last_to_stay ? -1 : staying + 1;
    }
    return staying;
}

/* A supervisor that lasts sweeps at its next start. */
static bool leaves_waste(void)
{
    return !platform.traits.is_lasting && sweep_is_due();
}

static void watch_stop(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    uint64_t now = now_usec();
    bool is_drained = now >= drain_end_usec, has_commands = stop_commands(is_drained);
    ssize_t open = has_commands && !is_drained ? -1 : stop_sessions(is_drained);

    if (is_drained && replies_end_usec == 0)
        chores_cancel_all();
    if (has_commands || open < 0 || (chore_count() > 0 && replies_end_usec == 0)) {
        timer_set(stop_timer, DRAIN_POLL_USEC);
        return;
    }
    /* Open connections could feed and signal the draining commands; now they go too. */
    if (replies_end_usec == 0) {
        replies_end_usec = now + LAST_REPLIES_USEC;
        connection_close_idle();
    }
    if (now >= replies_end_usec ||
        (!connection_any_needs_server() && jail_count() == (size_t)open && !leaves_waste()))
        event_base_loopbreak(loop_base);
    else
        timer_set(stop_timer, STOP_POLL_USEC);
}

static void on_stop(bool at_once, bool for_successor)
{
    leaves_sessions = for_successor;
    drain_end_usec =
        now_usec() + (at_once ? 0 : (uint64_t)current_settings->config->drain_timeout_usec);
    commands_are_refused = true;
    pool_stop();
    watch_stop(-1, 0, NULL);
}

static void watch_idle(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    if (connection_count() > 0 || !TAILQ_EMPTY(&commands) || !TAILQ_EMPTY(&sessions) ||
        chore_count() > 0 || commands_are_refused)
        busy_usec = now_usec();
    leaves_idle = now_usec() - busy_usec >= platform.idle_seconds * USEC_PER_SEC;
    if (leaves_idle)
        on_stop(true, false);
    else
        timer_set(idle_timer, platform.tick_usec);
}

static bool keep_spare_fds(void)
{
    for (size_t i = 0; i < ARRAY_LEN(spare_fds); i++)
        if (spare_fds[i] < 0)
            spare_fds[i] = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    return spare_fds[ARRAY_LEN(spare_fds) - 1] >= 0;
}

static void on_caller(struct message *message, struct caller_event *event, bool has_room)
{
    struct caller *caller = caller_new(event, fd_take(&message->fds[CALLER_FD_PROC]));
    int socket = fd_take(&message->fds[CALLER_FD_SOCKET]);

    if (!has_room)
        error_set(&event->error, EIO, "the supervisor is out of descriptors");
    busy_usec = now_usec();
    if (leaves_idle)
        fd_close(&socket);
    if (socket >= 0)
        connection_accept(socket, caller, event->error.code ? &event->error : NULL,
                          methods_dispatch);
    caller_unref(caller);
}

/* A busy loop takes long to come round, and one event a round would starve new callers. Every so
 * often an event waits its turn, so that a flood of connections starves nothing else. */
static void hurry_next(struct event *events)
{
    static unsigned count;

    event_priority_set(events, ++count % URGENT_EVENTS_MAX ? PRIORITY_URGENT : PRIORITY_USUAL);
}

static void on_event(evutil_socket_t fd, short what UNUSED, void *self)
{
    AUTO_MESSAGE struct message message;
    struct caller_event caller;
    struct exit_event exited;
    bool at_once;

    for (size_t i = 0; i < ARRAY_LEN(spare_fds); i++)
        fd_close(&spare_fds[i]);
    int r = message_receive(fd, &message);
    bool has_room = keep_spare_fds();

    if (r < 0 && r != -EMFILE)
        _exit(1); /* the monitor has gone */
    hurry_next(self);
    if (message.type == EVENT_CALLER && message_read(&message, &caller, sizeof(caller)))
        on_caller(&message, &caller, has_room);
    else if (message.type == EVENT_EXITED && message_read(&message, &exited, sizeof(exited)))
        child_note_exit(&exited);
    else if (message.type == EVENT_SETTINGS)
        on_settings(message.fds[0]);
    else if (message.type == EVENT_STOP && message_read(&message, &at_once, sizeof(at_once)))
        on_stop(at_once, false);
    else if (message.type == EVENT_LEAVE)
        on_stop(false, true);
}

int lifecycle_run(int view_watch_fd)
{
    struct event *events = event_watch(SERVER_EVENTS_FD, EV_READ, on_event, event_self_cbarg());
    struct event *changes =
        view_watch_fd < 0 ? NULL : event_watch(view_watch_fd, EV_READ, on_view_changed, NULL);

    status_timer = timer_new(on_status, NULL);
    settle_timer = timer_new(on_settled, NULL);
    stop_timer = timer_new(watch_stop, NULL);
    idle_timer = timer_new(watch_idle, NULL);
    keep_spare_fds();
    apply_settings();
    leaves_sweep();
    pool_init();
    sweep_init();
    monitor_tell(MONITOR_READY, (struct monitor_request){ 0 });
    timer_set(status_timer, platform.tick_usec);
    busy_usec = now_usec();
    if (platform.idle_seconds > 0)
        timer_set(idle_timer, platform.tick_usec);

    event_base_dispatch(loop_base);
    event_drop(&events);
    event_drop(&changes);
    return leaves_idle ? SERVER_EXIT_IDLE : 0;
}
