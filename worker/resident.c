/* A session's resident, and each job from its birth to its command. All of this runs without
 * privilege, under the jail's Landlock rules and filter.
 *
 * Jobs are copies of one process so that they share a Landlock domain: one command can then signal
 * and inspect what another has started. They are pid 1's children, and the resident hears nothing
 * of them. */

#include "helper/helper.h"
#include "proto/platform.h"
#include "worker/drain.h"
#include "worker/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Returns 1 in the job, whose link then stands in for the control socket. */
static int fork_job(struct jail *jail, int cgroup_fd, int link_fd)
{
    struct failure failure = { .kind = FAILURE_REFUSED };

    if (jail->has_cgroup && cgroup_fd < 0)
        _exit(1);
    pid_t pid = fork_into(cgroup_fd, CLONE_PARENT, 0);
    if (pid == 0 && (jail->link_fd = dup2(link_fd, WORKER_CONTROL_FD)) < 0)
        _exit(1);
    if (pid < 0) {
        error_system(&failure.error, errno, "start a process in the session%s",
                     errno == EAGAIN ? " (its tasks, or a budget of tasks, are used up)" : "");
        message_send(link_fd, MESSAGE_FAILED, &failure, sizeof(failure), NULL, 0);
    }
    return pid == 0;
}

/* Pid 1's link takes the control socket's place: no job must ever have had that. */
int leave_control_socket(struct jail *jail, struct error *err)
{
    if (dup2(jail->link_fd, WORKER_CONTROL_FD) < 0)
        return error_system(err, errno, "leave the control socket");
    jail->link_fd = WORKER_CONTROL_FD;
    int r = close_all_but(&jail->link_fd, 1);
    return r < 0 ? error_system(err, -r, "close the resident's descriptors") : 0;
}

/* A Landlock rule holds for one overlay, and a checkpoint mounts another. So in a staged session
 * this process stays behind, outside any domain, and only forks a resident for each overlay. */
int renew_resident(struct jail *jail, struct error *err)
{
    if (jail->spec.stage.verb != STAGE_USE)
        return 0;
    for (struct place *place = jail->plan.places; place < jail->plan.places + jail->plan.count;
         place++) {
        if (place->layer == 1 || place->access == ACCESS_NONE)
            continue;
        place->layer = 0; /* a cache too is opened now, before a tool can put a link in its place */
        if ((place->at.fd = open(place->at.path, O_PATH | O_NOFOLLOW | O_CLOEXEC)) < 0)
            return error_system(err, errno, "open %s", place->at.path);
    }
    for (;; jail->is_renewed = true) {
        int ends[2];
        pid_t pid = pipe2(ends, O_CLOEXEC) < 0
                        ? -1
                        : (pid_t)syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
        if (pid < 0)
            return error_system(err, errno, "start a resident");
        jail->renewal_fd = ends[1];
        if (pid == 0)
            return enforce_landlock(jail, err);
        close(ends[1]);
        if (read(ends[0], &(char){ 0 }, 1) != 1)
            _exit(1); /* it has died, and the session ends */
        close(ends[0]);
    }
}

int fork_jobs(struct jail *jail, struct error *err)
{
    int r = close_all_but((int[]){ jail->link_fd, jail->renewal_fd }, 2);

    jail->resident = getpid();
    setfsuid(jail->cgroup_owner); /* only a second call tells whether it has worked */
    if (!platform.is_rootless && (uid_t)setfsuid((uid_t)-1) != jail->cgroup_owner)
        r = -EPERM;
    if (r < 0 || (!jail->is_renewed &&
                  (r = message_send(jail->link_fd, MESSAGE_OPENED, NULL, 0, NULL, 0)) < 0))
        return error_system(err, -r, "become the resident");

    struct sources sources = { must(malloc(sizeof(struct pollfd))), .count = 1 };
    sources.all[0] = (struct pollfd){ .fd = jail->link_fd, .events = POLLIN };
    for (;;) {
        AUTO_MESSAGE struct message order = { 0 };
        if (poll(sources.all, sources.count, -1) < 0)
            continue;
        drain_ready(&sources);
        if (!sources.all[0].revents)
            continue;
        if ((r = message_receive(jail->link_fd, &order)) < 0 && r != -EMFILE)
            _exit(1);
        if (order.type == RESIDENT_RENEW)
            _exit(write_all(jail->renewal_fd, "", 1) < 0);
        if (order.type == RESIDENT_DRAIN) {
            drain_add(&sources, fd_take(&order.fds[0]));
            drain_add(&sources, fd_take(&order.fds[1]));
        } else if (r == 0 && message_read(&order, &jail->job, sizeof(jail->job)) &&
                   fork_job(jail, order.fds[0], order.fds[1])) {
            free(sources.all);
            return 0;
        }
        if (message_send(jail->link_fd, order.type, NULL, 0, NULL, 0) < 0) /* asks for the next */
            _exit(1);
    }
}

/* Its filter takes clone3 away, and keeps it from slowing the resident, as the lists do for pid 1.
 * It has pid 1's real uid while it waits, so that no other job can signal it. */
int confine_job(struct jail *jail, struct error *err)
{
    /* clang-format off */
    struct sock_filter code[] = {
        FILTER_CLONE3(SECCOMP_RET_ERRNO | ENOSYS),
        FILTER_IF_EQUAL(SYS_setpriority, 7, 0),
        FILTER_IF_EQUAL(SYS_ioprio_set, 6, 0),
        FILTER_IF_EQUAL(SYS_sched_setaffinity, 3, 0),
        FILTER_IF_EQUAL(SYS_sched_setparam, 2, 0),
        FILTER_IF_EQUAL(SYS_sched_setscheduler, 1, 0),
        FILTER_IF_EQUAL(SYS_sched_setattr, 0, 5),
        FILTER_LOAD(args[0]),
        BPF_STMT(BPF_JMP | BPF_JA, 1),
        FILTER_LOAD(args[1]),
        FILTER_IF_EQUAL((uint32_t)jail->resident, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    /* clang-format on */
    struct sock_fprog program = { .len = ARRAY_LEN(code), .filter = code };

    if (close_all_but(&jail->link_fd, 1) < 0 ||
        close_range(jail->link_fd, jail->link_fd, CLOSE_RANGE_CLOEXEC) < 0 ||
        setresuid(jail->init_uid, jail->uid, jail->init_uid) < 0 ||
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) < 0)
        return error_system(err, errno, "give up the resident's rights");
    if (prctl(PR_GET_DUMPABLE, 0, 0, 0, 0) == 1) /* the watchdog's filter ignores the above */
        return error_set(err, EIO,
                         "another command could trace it; set fs.suid_dumpable to 0 or 2");
    return 0;
}

/* An errand stays out of the commands' reach. Its rights to files are the same. */
int drop_job_uid(struct jail *jail, struct error *err)
{
    if (!jail->command.n.is_errand && setresuid(jail->uid, jail->uid, jail->uid) < 0)
        return error_system(err, errno, "become uid %u", jail->uid);
    return 0;
}

/* Takes the foreground back once the command has ended. */
static void lead(int terminal, pid_t command)
{
    struct pollfd end = { .fd = (int)syscall(SYS_pidfd_open, command, 0), .events = POLLIN };

    close_range(0, 2, 0);
    close_all_but((int[]){ terminal, end.fd }, 2);
    while (end.fd >= 0 && poll(&end, 1, -1) < 0)
        ;
    tcsetpgrp(terminal, getpid());
    _exit(0);
}

/* When a terminal's leader exits, the kernel sends SIGHUP to the foreground, and so to what the
 * command has left running. So this process stays as the leader, and a copy goes on as the command.
 */
int leave_terminal_leader(struct jail *jail, struct error *err)
{
    sigset_t all, none;
    int gate[2];

    if (jail->command.n.rows == 0)
        return 0;
    sigfillset(&all);
    jail->terminal_leader = getpid();
    AUTO_CLOSE int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    pid_t pid =
        terminal < 0 || pipe2(gate, O_CLOEXEC) < 0 || sigprocmask(SIG_SETMASK, &all, &none) < 0
            ? -1
            : (pid_t)syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
    if (pid > 0)
        lead(terminal, pid);
    /* Pid 1 learns of the start when the link closes, so the leader's copy has to go first. */
    if (pid < 0 || close(gate[1]) < 0 || read(gate[0], &(char){ 0 }, 1) < 0 || setpgid(0, 0) < 0 ||
        tcsetpgrp(terminal, getpid()) < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0)
        return error_system(err, errno, "give the command the terminal's foreground");
    return 0;
}

int announce_job(struct jail *jail, struct error *err)
{
    struct job_pids pids = { getpid(), jail->terminal_leader };
    int streams[3];

    for (int i = 0; i < 3; i++)
        streams[i] = jail->command.n.piped[i] ? jail->server_pipes[i] : -1;
    int r = message_send(jail->link_fd, MESSAGE_EXECUTING, &pids, sizeof(pids), streams, 3);
    return r < 0 ? error_system(err, -r, "announce the start") : 0;
}

int run_errand(struct jail *jail, struct error *err)
{
    if (!jail->command.n.is_errand)
        return 0;
    umask(jail->command.n.umask);
    if (close_all_but(NULL, 0) < 0)
        return error_system(err, errno, "close the job's descriptors");
    _exit(helper_run(jail->command.argv.items));
}
