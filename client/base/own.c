#include "client/base/own.h"

#include "client/base/launch.h"
#include "client/base/own_places.h"
#include "client/base/userns.h"
#include "lib/base/strv.h"
#include "lib/text/units.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define LOG_FILE "supervisor.log"
#define START_LOCK "supervisor.lock"
#define IDLE_USEC (60 * USEC_PER_SEC)
#define IDLE_MOST_USEC (86400 * USEC_PER_SEC)
#define ANSWER_SECONDS 60 /* a supervisor that starts may have a long log to index */
#define LEAVING_USEC (15 * USEC_PER_SEC)
#define PAUSE_USEC (2 * USEC_PER_MSEC)
#define SEPARATE "set XDG_STATE_HOME to another folder, which gets a supervisor of its own"

static int absent(struct error *err)
{
    return error_set(err, ENOENT, "no supervisor of yours is running");
}

/* How many pid namespaces number the process; 0 if it is not there. */
static int pid_depth(pid_t pid)
{
    AUTO_FREE char *path = must_printf("/proc/%d/status", pid);
    AUTO_FCLOSE FILE *status = fopen(path, "re");
    AUTO_FREE char *line = NULL;
    size_t size = 0;
    int depth = 0;

    while (status && !depth && getline(&line, &size, status) > 0)
        for (const char *at = line; str_starts(line, "NSpid:") && *at; at++)
            depth += *at == '\t';
    return depth;
}

/* A tool in a jail has the user's uid too, and could have been granted the socket's folder. It is
 * always in a deeper pid namespace. */
static int check_peer(int fd, const char *path, pid_t *ret_pid, struct error *err)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return error_system(err, errno, "cannot tell who listens at %s", path);
    if (peer.uid != geteuid())
        return error_set(err, EPERM,
                         "uid %u listens at %s, where your supervisor should; remove it", peer.uid,
                         path);

    int depth = pid_depth(peer.pid);
    if (peer.pid > 0 && depth == 0)
        return absent(err);
    if (depth != pid_depth(getpid()))
        return error_set(err, EPERM,
                         "a process in a jail or another container listens at %s, where your "
                         "supervisor should; remove it, or " SEPARATE,
                         path);
    *ret_pid = peer.pid;
    return 0;
}

static int reach(const struct sockaddr_un *address, pid_t *ret_pid, struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return error_system(err, errno, "cannot make a socket");
    if (TEMP_FAILURE_RETRY(connect(fd, (const struct sockaddr *)address, sizeof(*address))) < 0)
        return errno == ENOENT || errno == ECONNREFUSED
                   ? absent(err)
                   : error_system(err, errno, "cannot connect to %s", address->sun_path);
    return check_peer(fd, address->sun_path, ret_pid, err) < 0 ? -err->code : fd_take(&fd);
}

static int reach_path(struct own *own, const char *path, struct error *err)
{
    *own = (struct own){ .address.sun_family = AF_UNIX };
    if (!path)
        return absent(err);
    snprintf(own->address.sun_path, sizeof(own->address.sun_path), "%s", path);
    return reach(&own->address, &own->pid, err);
}

/* One that is leaving closes the connection unread, and is as good as gone. */
static int hold(struct own *own, const char *path, struct error *err)
{
    uint64_t late_usec = now_usec() + ANSWER_SECONDS * USEC_PER_SEC;
    int fd = reach_path(own, path, err);

    if (fd < 0)
        return fd;
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = ANSWER_SECONDS + 1 },
               sizeof(struct timeval));
    own->hold = link_new(fd);
    int r = link_greet(own->hold, err);
    if (r == 0)
        return 0;
    own_done(own);
    if (r == -EPERM)
        return error_set(err, EPERM,
                         "your supervisor refuses this process: %s; end it and its sessions with "
                         "`tooljail supervisor stop`, or " SEPARATE,
                         err->message);
    if (r == -ECONNRESET && now_usec() >= late_usec)
        return error_set(err, ETIMEDOUT, "your supervisor, process %d, has not answered in %d s",
                         own->pid, ANSWER_SECONDS);
    return r == -ECONNRESET ? absent(err) : r;
}

static int hold_recorded(struct own *own, const char *state, struct error *err)
{
    AUTO_FREE char *path = state ? own_socket_recall(state) : NULL;

    return hold(own, path, err);
}

int own_find(struct own *own, struct error *err)
{
    AUTO_FREE char *state = own_state_folder(false, err);

    return hold_recorded(own, state, err);
}

int own_find_process(struct own *own, struct error *err)
{
    AUTO_FREE char *state = own_state_folder(false, err);
    AUTO_FREE char *path = state ? own_socket_recall(state) : NULL;
    AUTO_CLOSE int fd = reach_path(own, path, err);

    return MIN(fd, 0);
}

int own_connect(const struct own *own, struct error *err)
{
    pid_t pid = 0;
    AUTO_CLOSE int fd = reach(&own->address, &pid, err);

    if (fd < 0)
        return fd;
    return pid == own->pid ? fd_take(&fd) : absent(err);
}

void own_done(struct own *own)
{
    link_free(own->hold);
    own->hold = NULL;
}

static int open_in(const char *state, const char *name, int flags, struct error *err)
{
    AUTO_FREE char *path = must_printf("%s/%s", state, name);
    int fd = open(path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);

    return fd < 0 ? error_system(err, errno, "cannot open %s", path) : fd;
}

/* A supervisor that leaves gives up its socket a moment before its log. */
static bool log_is_taken(const char *state)
{
    AUTO_CLOSE int fd = open_in(state, "receipts", O_RDONLY, &(struct error){ 0 });

    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

/* The end of what it printed, as one line. */
static int explain_end(const char *state, struct error *err)
{
    AUTO_CLOSE int fd = open_in(state, LOG_FILE, O_RDONLY, err);
    char text[400] = "";
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END), most = sizeof(text) - 1;
    AUTO_FREE char *said = must_strdup("");
    char *rest = NULL;

    if (size > 0 && pread(fd, text, (size_t)most, MAX(size - most, 0)) < 0)
        text[0] = '\0';
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        AUTO_FREE char *before = said;
        said = must_printf("%s%s%s", before, before[0] ? "; " : ": ", line);
    }
    error_set(err, EIO, "your supervisor did not start%s", said);
    return userns_blame(err);
}

static int add_idle_time(struct strv *argv, struct error *err)
{
    const char *text = getenv(OWN_IDLE_VARIABLE);
    int64_t usec = IDLE_USEC;

    if (text && *text &&
        (unit_parse(UNIT_USEC, text, &usec, err) < 0 || usec < (int64_t)USEC_PER_SEC ||
         usec > (int64_t)IDLE_MOST_USEC))
        return error_set(err, EINVAL, OWN_IDLE_VARIABLE " takes a time from 1s to 24h, not \"%s\"",
                         text);
    strv_take(argv, must_printf("--idle-exit=%ju", (uintmax_t)usec / USEC_PER_SEC));
    return 0;
}

/* It could build no jail, and would not get a profile that is loaded later. */
static int end_if_denied(const struct own *own, int pidfd, struct error *err)
{
    int r = userns_check(own->pid, err);

    if (r < 0 && pidfd_send_signal(pidfd, SIGTERM, NULL, 0) == 0)
        poll(&(struct pollfd){ pidfd, POLLIN, 0 }, 1, LEAVING_USEC / USEC_PER_MSEC);
    return r;
}

static int launch(struct own *own, const char *state, const char *path, struct error *err)
{
    AUTO_STRV struct strv argv = { 0 };
    AUTO_CLOSE int pidfd = -1;

    strv_take(&argv, must_printf("--socket=%s", path));
    strv_take(&argv, must_printf("--state-dir=%s", state));
    if (add_idle_time(&argv, err) < 0 || userns_check(0, err) < 0)
        return -err->code;

    AUTO_CLOSE int log = open_in(state, LOG_FILE, O_WRONLY | O_APPEND | O_CREAT | O_TRUNC, err);
    if (log < 0 || launch_detached(argv.items, log, &pidfd, err) < 0)
        return -err->code;
    for (uint64_t end = now_usec() + ANSWER_SECONDS * USEC_PER_SEC; now_usec() < end;) {
        bool has_ended = pidfd < 0 || poll(&(struct pollfd){ pidfd, POLLIN, 0 }, 1, 1) > 0;
        int r = hold(own, path, err);
        if (r != -ENOENT)
            return r < 0 ? r : end_if_denied(own, pidfd, err);
        if (has_ended)
            break;
    }
    return explain_end(state, err);
}

/* With the lock. Until the one that has the log is gone, the link must go on naming its socket. */
static int start_alone(struct own *own, const char *state, struct error *err)
{
    AUTO_FREE char *path = own_socket_choose(state, err);
    uint64_t end = now_usec() + LEAVING_USEC;
    int r;

    if (!path)
        return -err->code;
    while ((r = hold_recorded(own, state, err)) == -ENOENT && log_is_taken(state)) {
        if (hold(own, path, err) == 0) /* only the link was lost */
            return own_socket_record(state, path, err);
        if (now_usec() >= end)
            return error_set(err, EBUSY,
                             "a supervisor whose socket is not to be found is using %s; end that "
                             "tooljaild, or " SEPARATE,
                             state);
        usleep(PAUSE_USEC);
    }
    if (r != -ENOENT)
        return r;
    return own_socket_record(state, path, err) < 0 ? -err->code : launch(own, state, path, err);
}

int own_start(struct own *own, struct error *err)
{
    AUTO_FREE char *state = own_state_folder(true, err);
    uint64_t end = now_usec() + LEAVING_USEC + ANSWER_SECONDS * USEC_PER_SEC;
    int r = state ? hold_recorded(own, state, err) : -err->code;

    if (!state || r != -ENOENT)
        return r;

    AUTO_CLOSE int lock = open_in(state, START_LOCK, O_RDWR | O_CREAT, err);
    if (lock < 0)
        return lock;
    while (flock(lock, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK || now_usec() >= end)
            return error_system(err, errno, "cannot lock %s/" START_LOCK, state);
        usleep(PAUSE_USEC);
    }
    r = start_alone(own, state, err);
    if (r < 0)
        own_done(own);
    return r;
}
