/* tooljaild, the monitor: the supervisor's one lasting root process. It has no thread, and parses
 * no byte of a caller's, a tool's or the operator's files. It accepts connections, finds out who
 * made them, and starts these programs:
 *
 *   tooljail-loader   the server's uid, and may read any file. Reads the operator's files and ends
 *   tooljail-server   a uid of its own, confined. Gets the connections, and does all the rest
 *   tooljail-worker   root until its tool runs. One for each jail, and one to build the base view
 *   tooljail-egress   a uid of its own, confined. One for each jail that was granted hosts
 *
 * Started by an ordinary user, it is rootless: all of these have that user's uid, and each worker
 * has its capabilities in a user namespace of its own.
 *
 * Read loop.c next, and then requests.c, which has all that the server can ask for. */

#include "daemon/monitor/arguments.h"
#include "daemon/monitor/caller.h"
#include "daemon/monitor/cgroup_root.h"
#include "daemon/monitor/listener.h"
#include "daemon/monitor/log.h"
#include "daemon/monitor/loop.h"
#include "daemon/monitor/renewal.h"
#include "daemon/monitor/settings.h"
#include "daemon/monitor/spawn.h"
#include "daemon/monitor/state_dir.h"
#include "daemon/monitor/uids.h"
#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

static int set_up_process(struct error *err)
{
    struct rlimit files;

    for (int fd = 0; fd <= 2; fd++) /* so that no socket takes the place of stderr */
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return error_system(err, errno, "open /dev/null");
    /* The server gets stderr too, and must not read what root types. */
    AUTO_CLOSE int screen =
        isatty(2) ? open("/proc/self/fd/2", O_WRONLY | O_NOCTTY | O_CLOEXEC) : -1;
    if (screen >= 0)
        dup2(screen, 2);
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    return spawn_init(err) < 0 ? -err->code : uids_find_server(err);
}

static int check_controllers(struct error *err)
{
    if (platform_has("memory") && platform_has("cpu") && platform_has("pids"))
        return 0;
    if (platform.traits.is_strict && !settings_current()->own.allow_watchdog)
        return error_set(err, ENOTSUP,
                         "the cgroup v2 tree lacks the memory, cpu or pids controller; boot with "
                         "systemd.unified_cgroup_hierarchy=1, or configure allowWatchdog to accept "
                         "weaker limits");
    log_line(LOG_NOTICE, "%s: receipts say what stands in",
             platform.has_no_cgroup
                 ? "this user has no cgroup to write to"
                 : "the cgroup v2 tree lacks the memory, cpu or pids controller");
    return 0;
}

/* A renewed monitor has these from the last one. */
static int claim_host(struct error *err)
{
    if (cgroup_root_open(err) < 0 || settings_init(LOAD_START, err) < 0 ||
        check_controllers(err) < 0)
        return -err->code;
    if (!platform.is_rootless)
        uids_set_range(settings_current()->own.uid_first, settings_current()->own.uid_count);
    return uids_claim_init(err);
}

/* These three return the exit status, or a negative errno. */

static int check(struct error *err)
{
    cgroup_root_peek();
    int status = settings_check(err);
    return status > 1 ? error_set(err, EIO, "tooljail-loader ended with status %d", status)
                      : status;
}

static int serve(const struct arguments *arguments, char **argv, struct error *err)
{
    if (!platform.is_rootless && geteuid() != 0)
        return error_set(err, EPERM, "%s needs root",
                         platform.traits.has_unit ? "--service" : "--container");
    loop_init();
    callers_init();
    if (state_dir_find_default(err) < 0)
        return -err->code;
    int is_renewed = renewal_resume(argv, err);
    if (is_renewed < 0 || listener_open(arguments->socket, err) < 0 ||
        (!is_renewed && !platform.is_rootless &&
         (uids_open(err) < 0 || uids_claim_server(err) < 0)) ||
        (platform.traits.is_lasting &&
         state_dir_init(arguments->state_dir, arguments->socket, err) < 0) ||
        (is_renewed ? settings_init(LOAD_RELOAD, err) : claim_host(err)) < 0)
        return -err->code;
    return loop_run(is_renewed, err);
}

static int run(int argc, char **argv, struct error *err)
{
    struct arguments arguments;

    if (arguments_parse(argc, argv, &arguments, err) < 0 || set_up_process(err) < 0)
        return -err->code;
    return arguments.check ? check(err) : serve(&arguments, argv, err);
}

int main(int argc, char **argv)
{
    struct error err;
    int status = run(argc, argv, &err);

    if (status < 0)
        log_last_error(err.message);
    listener_shut_down();
    cgroup_root_close();
    return status != 0;
}
