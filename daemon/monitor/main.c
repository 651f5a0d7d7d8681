/* tooljaild, the supervisor: one root process with one event loop.
 *
 * It starts a tooljail-worker for each call (root until the tool runs) and a tooljail-egress for
 * each call that was granted hosts (never root). It opens no path of a caller's and parses no byte
 * of a tool's. A request goes: listener, connection, methods, call_intake and permit, queue, call,
 * pool and jail, and back through receipt. */

#include "daemon/monitor/cgroup_root.h"
#include "daemon/monitor/listener.h"
#include "daemon/monitor/uids.h"
#include "daemon/monitor/view.h"
#include "daemon/server/base/background.h"
#include "daemon/server/base/log.h"
#include "daemon/server/base/loop.h"
#include "daemon/server/config/spellings.h"
#include "daemon/server/jails/pool.h"
#include "daemon/server/lifecycle.h"
#include "daemon/server/log/receipt_log.h"
#include "lib/base/landlock.h"
#include "lib/base/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const char help[] =
    "Usage: tooljaild [OPTIONS]\n"
    "Runs tool calls in jails, for whoever can open its socket. Stays in the foreground.\n\n"
    "  --socket PATH     listen here (" DEFAULT_SOCKET ")\n"
    "  --config FILE     ceilings and budgets (" DEFAULT_CONFIG ", if it exists)\n"
    "  --state-dir DIR   keep the receipt log here (" DEFAULT_STATE_DIR ", or with --socket a\n"
    "                    folder in it that is named after the socket)\n"
    "  --max-running N   run at most N calls at once\n"
    "  --check           check the configuration and the policies, then exit\n"
    "  --service         as the systemd unit: log to the journal, refuse weaker fallbacks\n"
    "  --version\n\n"
    "SIGHUP reloads; SIGTERM lets running calls finish for a while, then stops.\n\n"
    "Example: sudo tooljaild --socket /tmp/tooljail.sock --state-dir /var/tmp/tooljail\n";

struct arguments {
    struct sources sources;
    const char *socket, *state_dir;
    bool check;
};

static int parse_arguments(int argc, char **argv, struct arguments *arguments, struct error *err)
{
    static const struct option options[] = {
        { "socket", required_argument, NULL, 's' },
        { "config", required_argument, NULL, 'c' },
        { "state-dir", required_argument, NULL, 'd' },
        { "max-running", required_argument, NULL, 'n' },
        { "check", no_argument, NULL, 'k' },
        { "service", no_argument, NULL, 'S' },
        { "embedded", no_argument, NULL, 'E' },
        { "version", no_argument, NULL, 'v' },
        { "help", no_argument, NULL, 'h' },
        { 0 },
    };
    struct sources *sources = &arguments->sources;

    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h' || option == 'v')
            exit(fputs(option == 'h' ? help : "tooljaild " TOOLJAIL_VERSION "\n", stdout) < 0);
        else if (option == 's')
            arguments->socket = optarg;
        else if (option == 'c')
            *sources =
                (struct sources){ .config_path = optarg, .max_running = sources->max_running };
        else if (option == 'd')
            arguments->state_dir = optarg;
        else if (option == 'k')
            arguments->check = true;
        else if (option == 'S' || option == 'E')
            supervisor.mode = option == 'S' ? MODE_SERVICE : MODE_EMBEDDED;
        else if (option != 'n')
            return error_set(err, EINVAL, "see tooljaild --help");
        else if (unit_parse(UNIT_COUNT, optarg, &sources->max_running, err) < 0 ||
                 sources->max_running < 1)
            return error_set(err, EINVAL, "--max-running takes a positive number, not \"%s\"",
                             optarg);
    }
    return optind < argc
               ? error_set(err, EINVAL, "unexpected \"%s\"; see tooljaild --help", argv[optind])
               : 0;
}

static int set_up_process(struct error *err)
{
    struct event_config *config = must(event_config_new());
    struct rlimit files;
    sigset_t handled_later;

    for (int fd = 0; fd <= 2; fd++) /* so that no socket takes the place of stderr */
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return error_system(err, errno, "open /dev/null");
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&handled_later);
    sigaddset(&handled_later, SIGHUP);
    sigaddset(&handled_later, SIGTERM);
    sigaddset(&handled_later, SIGINT);
    sigprocmask(SIG_SETMASK, &handled_later, NULL);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    /* Memory that a large request or reply took goes back to the system. */
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    mallopt(M_ARENA_MAX, 2);
    json_object_seed(0);

    event_config_require_features(config, EV_FEATURE_ET);
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME |
                                      EVENT_BASE_FLAG_IGNORE_ENV);
    /* Events that wake themselves must not keep the loop from its timers and other sockets. */
    event_config_set_max_dispatch_interval(config, NULL, 16, 0);
    supervisor.base = event_base_new_with_config(config);
    event_config_free(config);
    if (!supervisor.base || background_init(supervisor.base) < 0)
        return error_system(err, errno, "set the event loop up");
    supervisor.metrics = metrics_new();
    return 0;
}

static char *absolute(const char *path)
{
    AUTO_FREE char *here = path[0] == '/' ? NULL : getcwd(NULL, 0);

    return here ? must_printf("%s/%s", here, path) : must_strdup(path);
}

/* A supervisor on another socket must not take the service's log. */
static char *choose_state_dir(const struct arguments *arguments)
{
    if (arguments->state_dir || str_equal(arguments->socket, DEFAULT_SOCKET))
        return absolute(arguments->state_dir ? arguments->state_dir : DEFAULT_STATE_DIR);

    char *path = must_printf(DEFAULT_STATE_DIR "/socket%s", supervisor.socket_path);
    for (char *slash = path + sizeof(DEFAULT_STATE_DIR); (slash = strchr(slash, '/'));)
        *slash = '%';
    mkdir(DEFAULT_STATE_DIR, 0700);
    return path;
}

static char *state_dir;

/* A lock lasts as long as its descriptor, which is kept until another folder takes the path. */
static int lock_receipts(int fd, struct error *err)
{
    static int locked = -1;
    struct stat old, new;

    if (fstat(locked, &old) == 0 && fstat(fd, &new) == 0 && same_file(&old, &new))
        return 0;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK
                   ? error_set(err, EBUSY, "another supervisor is using %s", state_dir)
                   : error_system(err, errno, "lock %s/receipts", state_dir);
    fd_close(&locked);
    locked = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return locked < 0 ? error_system(err, errno, "lock %s/receipts", state_dir) : 0;
}

static int open_log_folder(enum log_folder folder, struct error *err)
{
    AUTO_FREE char *path =
        must_printf("%s/%s", state_dir, folder == LOG_RECEIPTS ? "receipts" : "index");
    struct stat status;

    if ((mkdir(state_dir, 0700) < 0 && errno != EEXIST) ||
        (mkdir(path, 0700) < 0 && errno != EEXIST))
        return error_system(err, errno, "create %s", path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_system(err, errno, "open %s", path);
    if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)))
        return error_set(err, EPERM, "others can write to %s", path);
    if (folder == LOG_RECEIPTS && lock_receipts(fd, err) < 0)
        return -err->code;
    return fd_take(&fd);
}

static int open_program(const char *relative, int *ret_fd, struct error *err)
{
    AUTO_FREE char *path = layout_path(relative);

    *ret_fd = open(path, O_RDONLY | O_CLOEXEC);
    return *ret_fd < 0 ? error_system(err, errno, "open %s", path) : 0;
}

static int start(const struct arguments *arguments, struct error *err)
{
    static const char *const programs[] = { LAYOUT_DAEMON, LAYOUT_HELPERS, "bin/tooljail" };
    const struct config *config = supervisor.settings->config;
    struct landlock landlock;

    if (geteuid() != 0)
        return error_set(err, EPERM,
                         "only root can build jails; use sudo, or the installed service");
    if (set_up_process(err) < 0 || landlock_init(&landlock, err) < 0)
        return -err->code;
    close(landlock.fd);
    for (size_t i = 0; i < ARRAY_LEN(programs); i++) {
        AUTO_FREE char *path = layout_path(programs[i]);
        spellings_add(&supervisor.own_files, path);
    }
    spellings_add(&supervisor.state_dirs, DEFAULT_STATE_DIR);

    if (open_program(LAYOUT_WORKER, &supervisor.worker_fd, err) < 0 ||
        open_program(LAYOUT_EGRESS, &supervisor.egress_fd, err) < 0 || uids_init(config, err) < 0 ||
        listener_open(arguments->socket, err) < 0)
        return -err->code;
    if (supervisor.mode != MODE_EMBEDDED) {
        state_dir = choose_state_dir(arguments);
        if (receipt_log_open(supervisor.base, state_dir, open_log_folder, config, &supervisor.log,
                             err) < 0)
            return -err->code;
        spellings_add(&supervisor.state_dirs, state_dir);
    }
    int cgroup = cgroup_root_open(err);
    if (cgroup < 0 || template_init(err) < 0)
        return -err->code;
    account_host_init(cgroup);
    pool_init();
    return 0;
}

int main(int argc, char **argv)
{
    static struct arguments arguments = { .sources = { DEFAULT_CONFIG, true, 0 },
                                          .socket = DEFAULT_SOCKET };
    struct error err;
    int r = parse_arguments(argc, argv, &arguments, &err);

    if (r == 0) {
        arguments.sources.config_path = absolute(arguments.sources.config_path);
        r = lifecycle_load(&arguments.sources, &err);
    }
    if (r == 0 && arguments.check) {
        cgroup_root_peek();
        /* The service starts with these faults, so they must not stand in the way of its reload. */
        return lifecycle_review() > 0 && supervisor.mode != MODE_SERVICE;
    }
    if (r == 0 && (r = start(&arguments, &err)) == 0)
        lifecycle_run();
    if (r < 0)
        log_line(LOG_ERR, "%s", err.message);

    listener_close();
    background_finish();
    if (supervisor.log)
        receipt_log_close(supervisor.log);
    cgroup_root_close();
    return r < 0;
}
