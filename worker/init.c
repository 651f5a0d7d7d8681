/* Pid 1: starts the tool's process, reaps orphans, and reports how the call ended. */

#include "worker/guards.h"
#include "worker/jail.h"
#include "worker/watchdog.h"

#include <errno.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int fork_tool(struct jail *jail, struct error *err)
{
    struct clone_args args = { .flags = CLONE_INTO_CGROUP | CLONE_NEWCGROUP,
                               .exit_signal = SIGCHLD,
                               .cgroup = (uint64_t)jail->order.fds[PLAN_FD_LEAF] };
    int link[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0)
        return error_system(err, errno, "make a socket pair");
    jail->tool = (pid_t)syscall(SYS_clone3, &args, sizeof(args));
    if (jail->tool < 0)
        return error_system(err, errno, "start a process in the call's cgroup%s",
                            errno == EAGAIN ? " (a budget of tasks is used up)" : "");
    jail->link_fd = link[jail->tool == 0];
    close(link[jail->tool != 0]);
    if (jail->tool != 0)
        message_done(&jail->order);
    return 0;
}

int receive_command(struct jail *jail, struct error *err)
{
    int r = message_receive(WORKER_CONTROL_FD, &jail->start);

    if (r < 0 || jail->start.type != MESSAGE_COMMAND)
        return error_system(err, r < 0 ? -r : EBADMSG, "receive the command");
    return 0;
}

/* With the tool's effective uid, pid 1 can signal the tool and look at its files. With another real
 * uid, the tool can neither signal, trace nor limit pid 1. */
int drop_init_privilege(struct jail *jail, struct error *err)
{
    struct credentials init = jail_credentials(jail);

    fd_close(&jail->mountinfo_fd);
    fd_close(&jail->start.fds[COMMAND_FD_CALLER]);
    for (size_t i = 0; i < jail->survey.count; i++)
        fd_close(&jail->survey.places[i].at.fd);
    init.real_uid = jail->init_uid;
    init.for_good = true;
    return credentials_become(&init, err);
}

/* The tool's process then reports a failure, or its end of the link closes, which exec does. */
int release_tool(struct jail *jail, struct error *err)
{
    struct pollfd control = { .fd = WORKER_CONTROL_FD };

    if (poll(&control, 1, 0) != 0)
        return error_set(err, ECONNRESET, "the supervisor has gone");
    jail->started_usec = now_usec();
    int r = message_send(jail->link_fd, MESSAGE_COMMAND, jail->start.body, jail->start.size,
                         jail->start.fds, 3);
    message_done(&jail->start);
    if (r < 0 && r != -EPIPE && r != -ECONNRESET) /* else it has failed, and has said why */
        return error_system(err, -r, "pass the command on");

    AUTO_MESSAGE struct message said;
    r = message_receive(jail->link_fd, &said);
    if (r == 0) {
        message_send(WORKER_CONTROL_FD, MESSAGE_FAILED, said.body, said.size, NULL, 0);
        _exit(1);
    }
    if (r == -ECONNRESET)
        r = message_send(WORKER_CONTROL_FD, MESSAGE_STARTED, NULL, 0, NULL, 0);
    if (r < 0)
        _exit(1); /* the tool may have run, so this is no failure to set up */
    return 0;
}

static void obey(struct jail *jail, struct ending *ending)
{
    AUTO_MESSAGE struct message order;
    int number;

    if (message_receive(WORKER_CONTROL_FD, &order) < 0)
        _exit(1); /* no tool outlives its supervisor */
    if (order.type == MESSAGE_SIGNAL && message_read(&order, &number, sizeof(number)))
        kill(-jail->tool, number);
    if (order.type == MESSAGE_TERMINATE) {
        ending->terminated = true;
        kill(-1, SIGTERM);
        kill(-1, SIGCONT);
    }
}

/* Returns whether the tool's main process has ended. */
static bool reap(struct jail *jail, struct ending *ending)
{
    struct signalfd_siginfo info;
    int status;

    if (read(jail->signal_fd, &info, sizeof(info)) < 0)
        return false;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (WIFSTOPPED(status)) { /* PTRACE_TRACEME made pid 1 its tracer */
            ptrace(PTRACE_DETACH, pid, 0,
                   WSTOPSIG(status) == SIGTRAP ? 0L : (long)WSTOPSIG(status));
        } else if (pid == jail->tool) {
            ending->wait_status = status;
            return true;
        }
    }
    return false;
}

void supervise(struct jail *jail)
{
    struct pollfd events[] = { { .fd = jail->signal_fd, .events = POLLIN },
                               { .fd = WORKER_CONTROL_FD, .events = POLLIN },
                               { .fd = jail->hidden_watch_fd, .events = POLLPRI } };
    struct ending ending = { 0 };
    struct watchdog watchdog;
    struct rusage usage = { 0 };

    watchdog_init(&watchdog, jail, &ending);
    for (;;) {
        if (poll(events, ARRAY_LEN(events), watchdog_wait_msec(&watchdog)) < 0 && errno != EINTR)
            _exit(1);
        if (events[2].revents && !guards_still_hidden(jail)) /* first: poll reports it only once */
            ending.unhidden = true;
        if (events[0].revents && reap(jail, &ending))
            break;
        if (events[1].revents)
            obey(jail, &ending);
        if (!watchdog_check(&watchdog) || ending.unhidden)
            kill(-1, SIGKILL);
    }
    ending.wall_usec = (int64_t)(now_usec() - jail->started_usec);

    bool alone = waitpid(-1, NULL, WNOHANG | __WALL) < 0;
    watchdog_finish(&watchdog, alone);
    if (!alone)
        kill(-1, SIGKILL);
    while (!alone && (waitpid(-1, NULL, __WALL) > 0 || errno == EINTR))
        ;
    ending.resident_peak_bytes =
        getrusage(RUSAGE_CHILDREN, &usage) < 0 ? -1 : usage.ru_maxrss * (int64_t)KIB;
    guards_take_last_look(jail, &ending);

    /* Taking the namespaces down is slow: it waits until the receipt is out and the socket closes.
     */
    events[1].events = 0;
    if (message_send(WORKER_CONTROL_FD, MESSAGE_ENDED, &ending, sizeof(ending), NULL, 0) == 0)
        poll(&events[1], 1, -1);
}
