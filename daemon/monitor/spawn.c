/* The monitor holds descriptors for every caller and child, and copying its table would make each
 * start dearer than the last. So the few that a child needs are put into low slots, and the child
 * takes only those along. */
#include "daemon/monitor/spawn.h"

#include "daemon/monitor/uids.h"
#include "lib/base/layout.h"
#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FIRST_FD 3
#define FIRST_FREE_FD (FIRST_FD + SPAWN_FDS_MAX)
#define BARE __attribute__((no_sanitize_address))

/* All lie from FIRST_FREE_FD to `last_kept`. An unused slot holds /dev/null. */
static int null_fd, programs[PROGRAM_COUNT], slots[SPAWN_FDS_MAX], last_kept;

static int open_kept(const char *path, int flags, int *ret_fd, struct error *err)
{
    AUTO_CLOSE int fd = open(path, flags | O_CLOEXEC);

    *ret_fd = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, FIRST_FREE_FD);
    last_kept = MAX(last_kept, *ret_fd);
    return *ret_fd < 0 ? error_system(err, errno, "open %s", path) : 0;
}

int spawn_init(struct error *err)
{
    static const char *const paths[PROGRAM_COUNT] = {
        [PROGRAM_LOADER] = LAYOUT_LOADER, [PROGRAM_SERVER] = LAYOUT_SERVER,
        [PROGRAM_WORKER] = LAYOUT_WORKER, [PROGRAM_EGRESS] = LAYOUT_EGRESS,
        [PROGRAM_CLERK] = LAYOUT_CLERK,
    };
    int r = open_kept("/dev/null", O_RDWR, &null_fd, err);

    for (size_t i = 0; i < SPAWN_FDS_MAX && r == 0; i++)
        r = open_kept("/dev/null", O_RDWR, &slots[i], err);
    for (size_t i = 0; i < PROGRAM_COUNT && r == 0; i++) {
        AUTO_FREE char *path = must_printf("%s%s", platform.prefix, paths[i]);
        r = open_kept(path, O_RDONLY, &programs[i], err);
    }
    return r;
}

int spawn_program_fd(enum program program)
{
    return programs[program];
}

int spawn_make_pair(int *ret_ours, int *ret_theirs, struct error *err)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(err, errno, "make a socket pair");
    *ret_ours = pair[0];
    *ret_theirs = pair[1];
    fcntl(pair[0], F_SETFL, O_NONBLOCK); /* cannot fail on a new socket */
    return 0;
}

static bool drop_privilege(const struct spawn *spawn)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
    long uid = spawn->uid, gid = uids_group_of(spawn->uid);
    bool good = syscall(SYS_capget, &header, sets) == 0;
    /* Containers often have only the wider of the two. */
    long to_read =
        sets[0].permitted & 1U << CAP_DAC_READ_SEARCH ? CAP_DAC_READ_SEARCH : CAP_DAC_OVERRIDE;
    uint32_t kept = spawn->reads_any_file ? sets[0].permitted & 1U << to_read : 0;

    for (long number = 0; syscall(SYS_prctl, PR_CAPBSET_READ, number, 0, 0, 0) >= 0; number++)
        if (!kept || number != to_read)
            good &= syscall(SYS_prctl, PR_CAPBSET_DROP, number, 0, 0, 0) == 0;
    good &= errno == EINVAL; /* past the last capability */
    sets[0] = (struct __user_cap_data_struct){ kept, kept, kept };
    sets[1] = (struct __user_cap_data_struct){ 0 };
    return good && syscall(SYS_prctl, PR_SET_KEEPCAPS, 1, 0, 0, 0) == 0 &&
           syscall(SYS_setgroups, 0, NULL) == 0 && syscall(SYS_setresgid, gid, gid, gid) == 0 &&
           syscall(SYS_setresuid, uid, uid, uid) == 0 && syscall(SYS_capset, &header, sets) == 0 &&
           (!kept ||
            syscall(SYS_prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, to_read, 0, 0) == 0) &&
           syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

/* In a new user namespace, only the ambient capabilities outlast the exec. */
BARE static bool keep_capabilities(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
    bool good = syscall(SYS_capget, &header, sets) == 0;

    sets[0].inheritable = sets[0].permitted;
    good = good && syscall(SYS_capset, &header, sets) == 0;
    for (long number = 0; number < 32; number++) /* the worker needs none above */
        good &= syscall(SYS_prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0, 0) == 0;
    return good;
}

BARE static bool set_privilege(const struct spawn *spawn)
{
    if (platform.is_rootless)
        return !spawn->new_pid_namespace || keep_capabilities();
    return spawn->uid == 0 || drop_privilege(spawn);
}

/* A root child shares the monitor's memory: bare system calls only. */
BARE static int child_main(void *data)
{
    static const uint64_t no_signals = 0, default_action[4] = { 0 };
    static char *const no_environment[] = { NULL };
    const struct spawn *spawn = data;

    /* Until this has worked, the table may still be the monitor's own. */
    if (syscall(SYS_close_range, last_kept + 1, ~0U, CLOSE_RANGE_UNSHARE) < 0)
        return (int)syscall(SYS_exit, 127);
    bool good = syscall(SYS_close_range, FIRST_FD, ~0U, CLOSE_RANGE_CLOEXEC) == 0 &&
                syscall(SYS_dup3, null_fd, 0, 0) == 0 && syscall(SYS_dup3, null_fd, 1, 0) == 1;
    for (size_t i = 0; i < spawn->fd_count; i++)
        good &= syscall(SYS_dup3, slots[i], FIRST_FD + i, 0) >= 0;

    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(no_signals));
    good &= syscall(SYS_setsid) >= 0; /* the terminal's Ctrl-C is for the monitor alone */
    if (good && set_privilege(spawn) &&
        syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) == 0 &&
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, &no_signals, NULL, sizeof(no_signals)) == 0)
        syscall(SYS_execveat, programs[spawn->program], spawn->path ? spawn->path : "", spawn->argv,
                no_environment, AT_EMPTY_PATH);
    return (int)syscall(SYS_exit, 127);
}

/* A root child is started as by vfork. Any other gets a copy of the monitor: it must not share
 * root's memory, and the monitor must not wait for it, since the server can freeze its cgroup. */
static long start_child(const struct spawn *spawn, int *ret_pidfd)
{
    char stack[16 * KIB] __attribute__((aligned(16)));
    int flags = CLONE_PIDFD | (spawn->new_pid_namespace ? CLONE_NEWPID : 0);

    if (platform.is_rootless && spawn->new_pid_namespace)
        flags |= CLONE_NEWUSER;
    if (spawn->cgroup_fd < 0 && (spawn->uid == 0 || platform.is_rootless))
        return clone(child_main, stack + sizeof(stack),
                     flags | CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, (void *)spawn,
                     ret_pidfd);

    struct clone_args args = { .flags =
                                   (uint64_t)flags | (spawn->cgroup_fd < 0 ? 0 : CLONE_INTO_CGROUP),
                               .pidfd = (uintptr_t)ret_pidfd,
                               .exit_signal = SIGCHLD,
                               .cgroup = (uint64_t)MAX(spawn->cgroup_fd, 0) };
    long pid = syscall(SYS_clone3, &args, sizeof(args));
    return pid == 0 ? child_main((void *)spawn) : pid;
}

int spawn_start(const struct spawn *spawn, struct error *err)
{
    int pidfd = -1, r = 0;

    for (size_t i = 0; i < spawn->fd_count && r == 0; i++)
        r = dup3(spawn->fds[i] < 0 ? null_fd : spawn->fds[i], slots[i], O_CLOEXEC) < 0 ? -errno : 0;
    if (r == 0 && start_child(spawn, &pidfd) < 0)
        r = -errno;
    for (size_t i = 0; i < spawn->fd_count; i++)
        dup3(null_fd, slots[i], O_CLOEXEC);
    if (r < 0 && platform.is_rootless && spawn->new_pid_namespace)
        return error_system(err, -r, "make a user namespace");
    return r < 0 ? error_system(err, -r, "start %s", spawn->argv[0]) : pidfd;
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
