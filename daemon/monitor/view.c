#include "daemon/monitor/view.h"

#include "daemon/monitor/spawn.h"
#include "daemon/server/base/background.h"
#include "daemon/server/base/log.h"
#include "daemon/server/base/loop.h"
#include "daemon/server/jails/pool.h"
#include "proto/message.h"

#include <errno.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <unistd.h>

#define SETTLE_USEC (200 * USEC_PER_MSEC)

static struct template current = { .view_fd = -1, .network_fd = -1 };
static struct event *settle, *watch;
static int inotify_fd = -1;

/* A background thread has this while `settings` is set. */
static struct {
    struct settings *settings;
    struct template made;
    struct error err;
} rebuild;

static int receive(int socket, struct template *ret_template, struct error *err)
{
    AUTO_MESSAGE struct message message;
    struct failure failure;

    if (message_receive(socket, &message) < 0)
        return error_set(err, EIO, "tooljail-worker did not start");
    if (message.type == MESSAGE_FAILED && message_read(&message, &failure, sizeof(failure)))
        return error_set(err, EIO, "%s", failure.error.message);
    ret_template->view_fd = fd_take(&message.fds[0]);
    ret_template->network_fd = fd_take(&message.fds[1]);
    return 0;
}

static int make_namespaces(const struct settings *settings, struct template *ret_template,
                           struct error *err)
{
    AUTO_STRV struct strv argv = { 0 };
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(err, errno, "make a socket pair");
    AUTO_CLOSE int ours = pair[0];
    strv_add(&argv, "tooljail-worker");
    strv_add(&argv, "template");
    settings_expand_view(settings, &argv);

    struct spawn spawn = { .program_fd = supervisor.worker_fd,
                           .argv = argv.items,
                           .fds = { pair[1] },
                           .fd_count = 1,
                           .cgroup_fd = -1 };
    AUTO_CLOSE int pidfd = spawn_start(&spawn, err);
    close(pair[1]);
    if (pidfd < 0)
        return pidfd;
    int r = receive(ours, ret_template, err);
    spawn_reap(pidfd);
    return r;
}

static void template_done(struct template *template)
{
    fd_close(&template->view_fd);
    fd_close(&template->network_fd);
    strv_done(&template->watch.patterns);
}

int template_build(const struct settings *settings, struct template *ret_template,
                   struct error *err)
{
    struct template made = { .view_fd = -1, .network_fd = -1 };
    int r = inotify_fd < 0 ? 0 : view_watch_add(inotify_fd, settings, &made.watch, err);

    if (r == 0)
        r = make_namespaces(settings, &made, err);
    if (r < 0)
        template_done(&made);
    else
        *ret_template = made;
    return r;
}

void template_use(struct template template)
{
    template_done(&current);
    current = template;
    pool_flush();
}

static void run_rebuild(void *data UNUSED)
{
    rebuild.err.code = 0;
    template_build(rebuild.settings, &rebuild.made, &rebuild.err);
}

static void rebuilt(void *data UNUSED)
{
    if (rebuild.err.code != 0)
        log_line(LOG_WARNING, "the old base view stays: %s", rebuild.err.message);
    else if (rebuild.settings == supervisor.settings)
        template_use(rebuild.made);
    else
        template_done(&rebuild.made); /* a reload has brought its own */
    settings_unref(rebuild.settings);
    rebuild.settings = NULL;
}

static void on_settled(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    if (rebuild.settings) {
        timer_set(settle, SETTLE_USEC);
    } else if (!supervisor.stopping) {
        rebuild.settings = settings_ref(supervisor.settings);
        background_run(run_rebuild, rebuilt, NULL);
    }
}

static void on_host_changed(evutil_socket_t fd, short what UNUSED, void *data UNUSED)
{
    if (view_watch_read(fd, &current.watch) && !evtimer_pending(settle, NULL))
        timer_set(settle, SETTLE_USEC);
}

int template_init(struct error *err)
{
    settle = timer_new(on_settled, NULL);
    /* Closing an inotify instance takes milliseconds, which an embedded run would wait for. */
    if (supervisor.mode != MODE_EMBEDDED) {
        inotify_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
        if (inotify_fd < 0)
            return error_system(err, errno, "watch the view (see fs.inotify.max_user_instances)");
        watch = event_watch(inotify_fd, EV_READ, on_host_changed, NULL);
    }
    return template_build(supervisor.settings, &current, err);
}

const struct template *template_current(void)
{
    return &current;
}
