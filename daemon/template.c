#include "daemon/template.h"

#include "daemon/background.h"
#include "daemon/log.h"
#include "daemon/spawn.h"
#include "daemon/supervisor.h"
#include "proto/message.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <unistd.h>

#define SETTLE_USEC (200 * USEC_PER_MSEC)

struct build {
    struct settings *settings;
    int program_fd;
    struct template made;
    struct error err;
};

static struct template current = { -1, -1 };
static void (*on_change)(void);
static struct event *settle, *watch;
static bool building;

static int receive(int socket, struct build *build)
{
    AUTO_MESSAGE struct message message;
    struct failure failure;

    if (message_receive(socket, &message) < 0)
        return error_set(&build->err, EIO, "tooljail-worker did not start");
    if (message.type == MESSAGE_FAILED && message_read(&message, &failure, sizeof(failure)))
        return error_set(&build->err, EIO, "%s", failure.error.message);
    build->made = (struct template){ fd_take(&message.fds[0]), fd_take(&message.fds[1]) };
    return 0;
}

static void run_build(void *data)
{
    struct build *build = data;
    AUTO_STRV struct strv argv = { 0 };
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        error_system(&build->err, errno, "make a socket pair");
        return;
    }
    strv_add(&argv, "tooljail-worker");
    strv_add(&argv, "template");
    settings_expand_view(build->settings, &argv);

    struct spawn spawn = { .program_fd = build->program_fd,
                           .argv = argv.items,
                           .fds = { pair[1] },
                           .fd_count = 1,
                           .cgroup_fd = -1 };
    AUTO_CLOSE int pidfd = spawn_start(&spawn, &build->err);
    close(pair[1]);
    if (pidfd >= 0) {
        receive(pair[0], build);
        spawn_reap(pidfd);
    }
    close(pair[0]);
}

static void rebuilt(void *data)
{
    AUTO_FREE struct build *build = data;

    building = false;
    settings_unref(build->settings);
    if (build->err.code != 0) {
        log_line(LOG_WARNING, "the old base view stays: %s", build->err.message);
        return;
    }
    fd_close(&current.view_fd);
    fd_close(&current.network_fd);
    current = build->made;
    on_change();
}

void template_rebuild(void)
{
    if (building || supervisor.stopping) {
        timer_set(settle, SETTLE_USEC);
        return;
    }
    struct build *build = must_calloc(1, sizeof(*build));
    *build = (struct build){ .settings = settings_ref(supervisor.settings),
                             .program_fd = supervisor.worker_fd };
    building = true;
    background_run(run_build, rebuilt, build);
}

static void on_settled(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    template_rebuild();
}

static void on_etc_changed(evutil_socket_t fd, short what UNUSED, void *data UNUSED)
{
    char events[4 * KIB];

    if (read(fd, events, sizeof(events)) > 0 && !evtimer_pending(settle, NULL))
        timer_set(settle, SETTLE_USEC);
}

int template_init(void (*changed)(void), struct error *err)
{
    struct build build = { .settings = supervisor.settings, .program_fd = supervisor.worker_fd };

    on_change = changed;
    settle = timer_new(on_settled, NULL);
    /* Closing an inotify instance takes milliseconds, which an embedded run would wait for. */
    if (supervisor.mode != MODE_EMBEDDED) {
        int fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
        if (fd < 0 || inotify_add_watch(fd, "/etc", IN_CREATE | IN_DELETE | IN_MOVED_TO) < 0)
            return error_system(err, errno, "watch /etc (see fs.inotify.max_user_instances)");
        watch = event_watch(fd, EV_READ, on_etc_changed, NULL);
    }
    run_build(&build);
    if (build.err.code != 0)
        return error_set(err, build.err.code, "%s", build.err.message);
    current = build.made;
    return 0;
}

const struct template *template_current(void)
{
    return &current;
}
