#include "daemon/monitor/server.h"

#include "daemon/monitor/cgroup_root.h"
#include "daemon/monitor/children.h"
#include "daemon/monitor/log.h"
#include "daemon/monitor/settings.h"
#include "daemon/monitor/spawn.h"
#include "daemon/monitor/state_dir.h"
#include "daemon/monitor/uids.h"
#include "proto/platform.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#define DYING_MSEC 250

static struct server_report report;
static int pidfd = -1, requests_fd = -1, events_fd = -1;
static int its_events_fd = -1, unread_fd = -1; /* the server's end; that of an earlier server */

/* Counted in ticks, so that a frozen host does not make a server look hung. */
static uint64_t silent_usec;

/* The jails that are not kept go at once, also if the server takes long to die. */
static void end_server(void)
{
    if (pidfd >= 0)
        spawn_kill(pidfd);
    fd_close(&requests_fd);
    if (events_fd >= 0) /* a new child may still hold a copy */
        shutdown(events_fd, SHUT_WR);
    fd_close(&events_fd);
    if (unread_fd < 0) /* else callers of an earlier server still wait there */
        unread_fd = fd_take(&its_events_fd);
    fd_close(&its_events_fd);
    report = (struct server_report){ .state = pidfd >= 0 ? SERVER_KILLED : SERVER_ABSENT };
    silent_usec = 0;
    children_orphan_all();
    caller_forget_all();
    if (settings_offered())
        settings_take(true);
}

static int spawn_server(struct error *err)
{
    static char *const argv[] = { "tooljail-server", NULL };
    AUTO_CLOSE int its_requests = -1;
    AUTO_CLOSE int log_area = -1;

    if (spawn_make_pair(&requests_fd, &its_requests, err) < 0 ||
        spawn_make_pair(&events_fd, &its_events_fd, err) < 0 ||
        (platform.traits.is_lasting && (log_area = state_dir_open_area(err)) < 0))
        return -err->code;
    int fds[] = { [START_FD_SETTINGS] = settings_current()->server_fd,
                  [START_FD_CALLS] = cgroup_root_calls_fd(),
                  [START_FD_VIEW_WATCH] = settings_view_watch_fd(),
                  [START_FD_LOG_AREA] = log_area };
    int r = message_send(events_fd, EVENT_START, &platform, sizeof(platform), fds, ARRAY_LEN(fds));
    if (r < 0)
        return error_system(err, -r, "start tooljail-server");

    struct spawn spawn = { .program = PROGRAM_SERVER,
                           .argv = argv,
                           .fds = { its_requests, its_events_fd },
                           .fd_count = 2,
                           .cgroup_fd = -1,
                           .uid = uids_for_server() };
    return spawn_start(&spawn, err);
}

int server_start(struct error *err)
{
    int r = spawn_server(err);

    if (r < 0) {
        end_server();
        return r;
    }
    pidfd = r;
    report.state = SERVER_STARTING;
    return 0;
}

const struct server_report *server_report(void)
{
    return &report;
}

int server_requests_fd(void)
{
    return requests_fd;
}

int server_pidfd(void)
{
    return pidfd;
}

void server_serve_request(void)
{
    struct error err;
    int r = requests_serve(requests_fd, &report, &err);

    if (r == 0) {
        silent_usec = 0;
    } else if (r == -ECONNRESET) { /* it is on its way out; if not, the watchdog ends it */
        fd_close(&requests_fd);
    } else if (r != -EAGAIN) {
        log_line(LOG_ERR, "ending the server: %s", err.message);
        end_server();
    }
}

int server_reap(void)
{
    bool has_ended = poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, 0) > 0;
    int status = has_ended ? spawn_reap(pidfd) : 128 + SIGKILL;

    fd_close(&pidfd);
    /* Its last requests may have ended kept children. No more can come after the shutdown. */
    if (requests_fd >= 0 && shutdown(requests_fd, SHUT_RD) == 0)
        while (requests_serve(requests_fd, &report, &(struct error){ 0 }) == 0)
            ;
    end_server();
    return status;
}

/* Only the monitor can have written there, and its end is shut down, so the read never waits. */
int server_take_unread_caller(void)
{
    while (unread_fd >= 0 && report.state == SERVER_SERVING) {
        AUTO_MESSAGE struct message event;
        if (message_receive_small(unread_fd, &event) < 0)
            fd_close(&unread_fd);
        else if (event.type == EVENT_CALLER)
            return fd_take(&event.fds[CALLER_FD_SOCKET]);
    }
    return -1;
}

int server_backlog_fd(void)
{
    return events_fd >= 0 && poll(&(struct pollfd){ .fd = events_fd, .events = POLLOUT }, 1, 0) == 0
               ? events_fd
               : -1;
}

void server_tell(enum monitor_event_type type, const void *body, size_t size, const int *fds,
                 size_t fd_count)
{
    int r = events_fd < 0 ? 0 : message_send(events_fd, type, body, size, fds, fd_count);

    if (r < 0 && r != -EPIPE && r != -ECONNRESET) {
        log_line(LOG_ERR, "ending the server, which takes no events: %s", strerrordesc_np(-r));
        end_server();
    }
}

/* A server cannot die while one of its threads waits for the lock of a pipe, which a session's
 * process may hold in a splice. Freezing interrupts that call, and the thaw restarts it. */
static void help_to_die(void)
{
    struct pollfd end = { .fd = pidfd, .events = POLLIN };

    if (poll(&end, 1, DYING_MSEC) != 0)
        return;
    file_write(cgroup_root_calls_fd(), "cgroup.freeze", "1");
    poll(&end, 1, DYING_MSEC);
    file_write(cgroup_root_calls_fd(), "cgroup.freeze", "0");
}

/* A quarter of the watchdog's time is left for the replacement. */
bool server_tick(uint64_t watchdog_usec)
{
    if (pidfd >= 0 && requests_fd < 0)
        help_to_die();
    silent_usec += platform.tick_usec;
    if ((report.state == SERVER_STARTING || report.state == SERVER_SERVING) &&
        silent_usec > watchdog_usec / 4 * 3) {
        log_line(LOG_ERR, "ending the server, which does not answer");
        end_server();
    }
    return report.state == SERVER_KILLED && silent_usec > platform.tick_usec;
}
