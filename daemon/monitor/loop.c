#include "daemon/monitor/loop.h"

#include "daemon/monitor/children.h"
#include "daemon/monitor/listener.h"
#include "daemon/monitor/log.h"
#include "daemon/monitor/renewal.h"
#include "daemon/monitor/server.h"
#include "daemon/monitor/settings.h"
#include "daemon/monitor/spawn.h"
#include "proto/platform.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define PAUSE_USEC (100 * USEC_PER_MSEC) /* between two servers, and after a failed accept */
#define STARTS_MAX 10                    /* of servers in a row that never get ready */
#define RUNNING (-1)

static sigset_t signals;
static uint64_t watchdog_usec = 30 * USEC_PER_SEC;
static uint64_t next_tick_usec, next_start_usec, next_accept_usec;
static int signal_fd, exits_fd, lifeline_fd = -1, exit_status = RUNNING;
static unsigned unready_starts;
static bool announced, renewed, stopping, stops_at_once, has_last_server;

/* A renewal waits for the installed version's check, and then for the server to leave. */
static int check_pidfd = -1;
static bool leaving;
static uint64_t leave_usec; /* when the server is to be told; 0 once it has been */

void loop_init(void)
{
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    if (platform.traits.is_lasting) /* the package sees by the mask that this one can renew */
        sigaddset(&signals, SIGUSR2);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sd_watchdog_enabled(false, &watchdog_usec);
    platform.tick_usec = MIN(watchdog_usec / 8 + 1, USEC_PER_SEC);
}

static void notify(void)
{
    const char *fault = settings_last_fault();
    const char *doing = leaving || check_pidfd >= 0 ? "renewing: " : "";

    sd_notifyf(false, "WATCHDOG=1\nSTATUS=%s%u running, %u queued%s%s",
               stopping ? "stopping: " : doing, server_report()->running, server_report()->queued,
               fault[0] ? "; the last reload failed: " : "", fault);
}

/* Only a server can close sessions. A stop that finds them without one starts one more. */
static bool needs_last_server(void)
{
    return children_have_orphans() && !has_last_server;
}

/* A second signal, or the end of an embedded run's client, cuts the draining short. */
static void stop(bool at_once)
{
    stops_at_once = at_once || stopping;
    stopping = true;
    sd_notify(false, "STOPPING=1");
    listener_leave_to_successor();
    server_tell(EVENT_STOP, &stops_at_once, sizeof(stops_at_once), NULL, 0);
    if (server_report()->state == SERVER_ABSENT && !leaving && !needs_last_server())
        exit_status = 0;
}

static void begin_renewal(void)
{
    struct error err;

    if (stopping || leaving || check_pidfd >= 0)
        return;
    check_pidfd = renewal_start_check(&err);
    if (check_pidfd < 0)
        log_line(LOG_ERR, "the old version goes on: %s", err.message);
    notify();
}

static void on_checked(void)
{
    int status = spawn_reap(check_pidfd);

    fd_close(&check_pidfd);
    if (status != 0) {
        log_line(LOG_ERR, "the old version goes on: the new tooljaild --check ended with status %d",
                 status);
    } else if (!stopping) {
        log_line(LOG_INFO, "renewing, once the running calls have drained");
        leaving = true;
        leave_usec = now_usec() + PAUSE_USEC; /* who has just connected can still make a call */
    }
}

/* If this returns, another server starts. After a stop, it closes what the last one has left. */
static void end_renewal(void)
{
    struct error err;

    leaving = false;
    if (stopping)
        return;
    renewal_execute(&err);
    log_line(LOG_ERR, "the old version goes on: %s", err.message);
    settings_load(LOAD_VIEW);
}

static void on_signal(void)
{
    struct signalfd_siginfo info;

    if (read(signal_fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGUSR2)
        begin_renewal();
    else if (info.ssi_signo != SIGHUP)
        stop(false);
    else if (!stopping)
        settings_load(LOAD_RELOAD);
}

static void on_lifeline(void)
{
    fd_close(&lifeline_fd);
    stop(true);
}

/* Not one byte is read from the socket here. */
static void hand_over(int socket)
{
    struct caller_event event;
    const struct caller *caller = caller_new(socket, &event);
    int fds[] = { [CALLER_FD_SOCKET] = socket, [CALLER_FD_PROC] = caller ? caller->proc_fd : -1 };

    server_tell(EVENT_CALLER, &event, sizeof(event), fds, ARRAY_LEN(fds));
    close(socket);
}

static void on_request(void)
{
    server_serve_request();
    if (server_report()->state != SERVER_SERVING)
        return;
    unready_starts = 0;
    for (int socket; (socket = server_take_unread_caller()) >= 0;)
        hand_over(socket);
    if (announced || stopping)
        return;
    announced = true;
    sd_notify(false, "READY=1");
    notify();
    log_line(LOG_INFO, "%slistening on %s",
             renewed ? "renewed to version " TOOLJAIL_VERSION ", and " : "", platform.socket_path);
}

static void on_server_exit(void)
{
    int status = server_reap();

    if (status == SERVER_EXIT_IDLE && platform.idle_seconds > 0) {
        stopping = true;
        status = 0;
        leaving = false;
    }
    if (leaving && status == 0)
        return;
    bool is_over = stopping ? status == 0 || !needs_last_server()
                            : !(announced || renewed) || unready_starts >= STARTS_MAX;
    if (!leaving && is_over)
        exit_status = stopping && status == 0 ? 0 : 1;
    else if (platform.traits.is_lasting && !stopping)
        settings_load(LOAD_VIEW); /* it may have seen a change, and not said so yet */
    if (exit_status == RUNNING || status > 1)
        log_line(LOG_ERR, "the server ended with status %d%s", status,
                 exit_status == RUNNING ? "; starting another" : "");
}

static void on_settings(void)
{
    enum server_state state = server_report()->state;

    if (!settings_advance())
        return;
    if (state == SERVER_STARTING || state == SERVER_SERVING)
        server_tell(EVENT_SETTINGS, NULL, 0, &settings_offered()->server_fd, 1);
    else
        settings_take(true);
}

static void on_child_exit(void)
{
    struct exit_event event;

    if (children_reap(&event) && event.handle != 0)
        server_tell(EVENT_EXITED, &event, sizeof(event), NULL, 0);
}

static void on_connection(void)
{
    int socket = listener_accept();

    if (socket >= 0)
        hand_over(socket);
    else if (socket != -EAGAIN) /* out of descriptors: clients wait in the backlog */
        next_accept_usec = now_usec() + PAUSE_USEC;
}

static void on_room(void)
{
}

/* Returns how long the loop may wait. The first server may take its time, to index an old log. */
static uint64_t run_timers(void)
{
    uint64_t now = now_usec();
    struct error err;

    if (now >= next_tick_usec) {
        next_tick_usec = now + platform.tick_usec;
        if ((announced || stopping) && server_tick(watchdog_usec))
            on_server_exit();
        notify();
    }
    if (leave_usec && now >= leave_usec) {
        leave_usec = 0;
        if (leaving && !stopping)
            server_tell(EVENT_LEAVE, NULL, 0, NULL, 0);
    }
    if (leaving && server_report()->state == SERVER_ABSENT && (stopping || settings_wait_fd() < 0))
        end_renewal();
    if (exit_status == RUNNING && server_report()->state == SERVER_ABSENT && !leaving &&
        now >= next_start_usec) {
        next_start_usec = now + PAUSE_USEC;
        unready_starts++;
        has_last_server = stopping;
        if (server_start(&err) < 0)
            log_line(LOG_ERR, "%s", err.message);
        if (stopping && server_report()->state == SERVER_ABSENT)
            exit_status = 1;
        if (stopping)
            server_tell(EVENT_STOP, &stops_at_once, sizeof(stops_at_once), NULL, 0);
    }
    bool pauses = server_report()->state == SERVER_ABSENT || now < next_accept_usec || leave_usec;
    return MIN(next_tick_usec - now, pauses ? PAUSE_USEC : UINT64_MAX);
}

/* Handles one source a turn, since a handler may close another's descriptor. They take turns. */
static void take_turn(void)
{
    static size_t last;
    int wait_msec = (int)(run_timers() / USEC_PER_MSEC) + 1, backlog_fd = server_backlog_fd();
    bool accepts = server_report()->state == SERVER_SERVING && server_requests_fd() >= 0 &&
                   backlog_fd < 0 && now_usec() >= next_accept_usec && (stopping || !leaving);
    const struct {
        int fd;
        short events;
        void (*handle)(void);
    } sources[] = {
        { server_requests_fd(), POLLIN, on_request },
        { signal_fd, POLLIN, on_signal },
        { lifeline_fd, POLLIN, on_lifeline },
        { server_pidfd(), POLLIN, on_server_exit },
        { check_pidfd, POLLIN, on_checked },
        { settings_wait_fd(), POLLIN, on_settings },
        { backlog_fd < 0 ? exits_fd : -1, POLLIN, on_child_exit },
        { accepts ? listener_fd() : -1, POLLIN, on_connection },
        { backlog_fd, POLLOUT, on_room },
    };
    struct pollfd ready[ARRAY_LEN(sources)];

    for (size_t i = 0; i < ARRAY_LEN(sources); i++)
        ready[i] = (struct pollfd){ .fd = sources[i].fd, .events = sources[i].events };
    if (poll(ready, ARRAY_LEN(ready), wait_msec) <= 0)
        return;
    do
        last = (last + 1) % ARRAY_LEN(sources);
    while (!ready[last].revents);
    sources[last].handle();
}

int loop_run(bool is_renewed, struct error *err)
{
    renewed = is_renewed;
    signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signal_fd < 0)
        return error_system(err, errno, "watch for signals");
    if ((exits_fd = children_init(err)) < 0 || server_start(err) < 0)
        return -err->code;
    if (platform.traits.has_one_user)
        lifeline_fd = EMBEDDED_LIFELINE_FD;
    while (exit_status == RUNNING)
        take_turn();
    return exit_status;
}
