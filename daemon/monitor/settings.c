#include "daemon/monitor/settings.h"

#include "daemon/monitor/log.h"
#include "daemon/monitor/spawn.h"
#include "daemon/monitor/uids.h"
#include "lib/base/pack.h"
#include "proto/platform.h"
#include "proto/worker.h"

#include <errno.h>
#include <poll.h>
#include <sys/inotify.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define NO_SETTINGS ((struct settings){ .server_fd = -1, .view_fd = -1, .network_fd = -1 })

static enum { IDLE, LOADING, BUILDING, OFFERED } state;
static enum load_type type;
static bool wants_reload, wants_view;
static struct settings current, next;
static int view_watch_fd = -1, helper_fd = -1, helper_pidfd = -1;
static struct error last_fault;

static int start_helper(struct spawn spawn, struct error *err)
{
    AUTO_CLOSE int theirs = -1;

    if (spawn_make_pair(&helper_fd, &theirs, err) < 0)
        return -err->code;
    spawn.fds[spawn.fd_count++] = theirs;
    spawn.cgroup_fd = -1;
    int r = spawn_start(&spawn, err);
    helper_pidfd = MAX(r, -1);
    return MIN(r, 0);
}

/* Returns its exit status. */
static int end_helper(void)
{
    fd_close(&helper_fd);
    int status = helper_pidfd < 0 ? 0 : spawn_reap(helper_pidfd);
    fd_close(&helper_pidfd);
    return status;
}

static int start_loader(enum load_type wanted, struct error *err)
{
    static char *const argv[] = { "tooljail-loader", NULL };
    struct spawn spawn = { .program = PROGRAM_LOADER,
                           .argv = argv,
                           .uid = geteuid() == 0 ? uids_for_server() : 0,
                           .reads_any_file = true };
    int fds[] = { [LOAD_FD_VIEW_WATCH] = view_watch_fd,
                  [LOAD_FD_SETTINGS] = wanted == LOAD_VIEW ? current.server_fd : -1 };
    struct stat status;

    if (lstat(platform.config_path, &status) == 0)
        platform.config_optional = false; /* a file that goes missing must not lift its ceilings */
    state = LOADING;
    type = wanted;
    next = NO_SETTINGS;
    if (start_helper(spawn, err) < 0)
        return -err->code;
    int r = message_send(helper_fd, type, &platform, sizeof(platform), fds, ARRAY_LEN(fds));
    return r < 0 ? error_system(err, -r, "start tooljail-loader") : 0;
}

static int take_loaded(struct message *message, struct error *err)
{
    struct unpack from = { .at = message->body, .left = message->size };
    struct strv *argv = &next.worker_argv;

    if (message->type == LOADER_FAILED && message_read(message, err, sizeof(*err)))
        return error_set(err, EINVAL, "%.1023s", err->message);
    strv_add(argv, "tooljail-worker");
    strv_add(argv, platform.is_rootless ? "rootless" : "template");
    if (platform.is_rootless) {
        strv_take(argv, must_printf("%u", geteuid()));
        strv_take(argv, must_printf("%u", getegid()));
    }
    unpack_bytes(&from, &next.own, sizeof(next.own));
    unpack_strv(&from, argv);
    next.server_fd = fd_take(&message->fds[0]);
    if (from.bad || next.server_fd < 0)
        return error_set(err, EBADMSG, "the answer of tooljail-loader is malformed");
    state = platform.is_rootless ? OFFERED : BUILDING;
    if (state == OFFERED)
        return 0;
    return start_helper((struct spawn){ .program = PROGRAM_WORKER, .argv = argv->items }, err);
}

static int take_built(struct message *message, struct error *err)
{
    struct failure failure;

    if (message->type == MESSAGE_FAILED && message_read(message, &failure, sizeof(failure)))
        return error_set(err, EIO, "%s", failure.error.message);
    next.view_fd = fd_take(&message->fds[0]);
    next.network_fd = fd_take(&message->fds[1]);
    state = OFFERED;
    return 0;
}

/* Each helper ends as soon as it has answered. */
static int hear_helper(struct error *err)
{
    AUTO_MESSAGE struct message message;
    int r = message_receive(helper_fd, &message), status = end_helper();

    if (r < 0)
        return error_system(err, -r, "tooljail-%s gave no answer (status %d)",
                            state == LOADING ? "loader" : "worker", status);
    return state == LOADING ? take_loaded(&message, err) : take_built(&message, err);
}

static void settings_done(struct settings *settings)
{
    fd_close(&settings->server_fd);
    fd_close(&settings->view_fd);
    fd_close(&settings->network_fd);
    strv_done(&settings->worker_argv);
}

/* `err` is NULL after a success. */
static void finish(const struct error *err)
{
    end_helper();
    settings_done(&next);
    state = IDLE;
    if (type == LOAD_RELOAD) {
        last_fault = err ? *err : (struct error){ 0 };
        sd_notify(false, "READY=1");
    }
    if (err && type == LOAD_VIEW)
        log_line(LOG_WARNING, "the old base view stays: %s", err->message);
    else if (err)
        log_line(LOG_ERR, "reload failed, so the old settings stay in force: %s", err->message);
    else if (type == LOAD_RELOAD)
        log_line(LOG_INFO, "reloaded the configuration and the policies");
}

static void begin_wanted(void)
{
    struct error err;

    while (state == IDLE && (wants_reload || wants_view)) {
        enum load_type wanted = wants_reload ? LOAD_RELOAD : LOAD_VIEW;
        *(wants_reload ? &wants_reload : &wants_view) = false;
        if (wanted == LOAD_RELOAD)
            sd_notify(false, "RELOADING=1");
        if (start_loader(wanted, &err) < 0)
            finish(&err);
    }
}

int settings_check(struct error *err)
{
    return start_loader(LOAD_CHECK, err) < 0 ? -err->code : spawn_reap(helper_pidfd);
}

int settings_init(enum load_type wanted, struct error *err)
{
    /* Closing an inotify instance takes milliseconds, which an embedded run would wait for. */
    if (platform.traits.is_lasting && (view_watch_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) < 0)
        return error_system(err, errno, "watch the view (see fs.inotify.max_user_instances)");
    int r = start_loader(wanted, err);
    while (r == 0 && state != OFFERED)
        if (poll(&(struct pollfd){ .fd = helper_fd, .events = POLLIN }, 1, -1) > 0)
            r = hear_helper(err);
    current = next;
    next = NO_SETTINGS;
    state = IDLE;
    return r;
}

const struct settings *settings_current(void)
{
    return &current;
}

int settings_view_watch_fd(void)
{
    return view_watch_fd;
}

void settings_load(enum load_type wanted)
{
    wants_reload |= wanted == LOAD_RELOAD;
    wants_view |= wanted == LOAD_VIEW;
    begin_wanted();
}

int settings_wait_fd(void)
{
    return helper_fd;
}

bool settings_advance(void)
{
    struct error err;

    if (hear_helper(&err) < 0) {
        finish(&err);
        begin_wanted();
    }
    return state == OFFERED;
}

const struct settings *settings_offered(void)
{
    return state == OFFERED ? &next : NULL;
}

void settings_take(bool take)
{
    struct settings old = current;
    struct error err;

    if (take) {
        if (next.own.uid_first != old.own.uid_first || next.own.uid_count != old.own.uid_count)
            log_line(LOG_WARNING, "a change of \"uids\" takes effect at the next start");
        current = next;
        next = old;
    }
    error_set(&err, EIO, "the server could not take the new ones");
    finish(take ? NULL : &err);
    begin_wanted();
}

const char *settings_last_fault(void)
{
    return last_fault.message;
}
