#include "daemon/monitor/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FIRST_FD 3

/* May share the supervisor's memory, and has none of its threads: bare system calls only. */
__attribute__((no_sanitize_address)) static int child_main(void *data)
{
    static const uint64_t no_signals = 0, default_action[4] = { 0 };
    static char *const no_environment[] = { NULL };
    const struct spawn *spawn = data;
    int above = FIRST_FD + SPAWN_FDS_MAX, copies[SPAWN_FDS_MAX];
    long id = spawn->uid, failed = 0;

    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(no_signals));
    failed |= syscall(SYS_setsid) < 0; /* the terminal's Ctrl-C is for the supervisor alone */

    /* The supervisor may have used its last descriptor, so this copy of its table makes room. */
    for (int fd = above, freed = 0; freed < SPAWN_FDS_MAX + 2; fd++) {
        bool needed = fd == spawn->program_fd;
        for (size_t i = 0; i < spawn->fd_count; i++)
            needed |= fd == spawn->fds[i];
        if (!needed) {
            syscall(SYS_close, fd);
            freed++;
        }
    }

    /* Out of the way first, since a source may have another's target number. */
    long program = syscall(SYS_fcntl, spawn->program_fd, F_DUPFD_CLOEXEC, above);
    for (size_t i = 0; i < spawn->fd_count; i++)
        copies[i] = (int)syscall(SYS_fcntl, spawn->fds[i], F_DUPFD_CLOEXEC, above);
    long null = syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR | O_CLOEXEC);
    failed |= syscall(SYS_dup3, null, 0, 0) < 0 || syscall(SYS_dup3, null, 1, 0) < 0;
    failed |= syscall(SYS_close_range, FIRST_FD, ~0U, CLOSE_RANGE_CLOEXEC) < 0;
    for (size_t i = 0; i < spawn->fd_count; i++)
        failed |= syscall(SYS_dup3, copies[i], FIRST_FD + i, 0) < 0;

    if (id != 0)
        failed |= syscall(SYS_setgroups, 0, NULL) < 0 || syscall(SYS_setresgid, id, id, id) < 0 ||
                  syscall(SYS_setresuid, id, id, id) < 0 ||
                  syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0;
    failed |= syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0;
    failed |= syscall(SYS_rt_sigprocmask, SIG_SETMASK, &no_signals, NULL, sizeof(no_signals)) < 0;
    if (!failed)
        syscall(SYS_execveat, program, "", spawn->argv, no_environment, AT_EMPTY_PATH);
    return (int)syscall(SYS_exit, 127);
}

int spawn_start(const struct spawn *spawn, struct error *err)
{
    char stack[16 * KIB] __attribute__((aligned(16)));
    int flags = CLONE_PIDFD | (spawn->new_pid_namespace ? CLONE_NEWPID : 0), pidfd = -1;
    sigset_t all, before;
    long pid;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (spawn->cgroup_fd < 0 && spawn->uid == 0) {
        /* Like vfork: the cost does not grow with the supervisor's memory. */
        pid = clone(child_main, stack + sizeof(stack), flags | CLONE_VM | CLONE_VFORK | SIGCHLD,
                    (void *)spawn, &pidfd);
    } else {
        struct clone_args args = { .flags = (uint64_t)flags |
                                            (spawn->cgroup_fd < 0 ? 0 : CLONE_INTO_CGROUP),
                                   .pidfd = (uintptr_t)&pidfd,
                                   .exit_signal = SIGCHLD,
                                   .cgroup = (uint64_t)MAX(spawn->cgroup_fd, 0) };
        pid = syscall(SYS_clone3, &args, sizeof(args));
        if (pid == 0)
            child_main((void *)spawn);
    }
    int cause = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid < 0 ? error_system(err, cause, "start %s", spawn->argv[0]) : pidfd;
}

void spawn_kill(int pidfd)
{
    syscall(SYS_pidfd_send_signal, pidfd, SIGKILL, NULL, 0);
}

int spawn_reap(int pidfd)
{
    siginfo_t info = { 0 };

    while (waitid(P_PIDFD, (id_t)pidfd, &info, WEXITED) < 0)
        if (errno != EINTR)
            return 127;
    return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}
