#include "daemon/server/confine.h"

#include "daemon/server/jails/proxy.h"
#include "lib/base/landlock.h"
#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#define FILES (LANDLOCK_READ_FILE | LANDLOCK_READ_DIR | LANDLOCK_WRITE_FILE | LANDLOCK_TRUNCATE)

/* It cannot make a socket but a connected pair, nor a process; it cannot run a program, signal
 * another, or link or rename a file. */
/* clang-format off */
static const int plain_calls[] = {
    /* Event loops and threads. */
    SCMP_SYS(epoll_create1), SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait), SCMP_SYS(epoll_pwait),
    SCMP_SYS(epoll_pwait2), SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(eventfd2),
    SCMP_SYS(timerfd_create), SCMP_SYS(timerfd_settime), SCMP_SYS(pipe2), SCMP_SYS(clock_gettime),
    SCMP_SYS(gettimeofday), SCMP_SYS(restart_syscall), SCMP_SYS(futex), SCMP_SYS(rseq),
    SCMP_SYS(set_robust_list), SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(rt_sigreturn), SCMP_SYS(sched_getaffinity), SCMP_SYS(sched_yield), SCMP_SYS(exit),
    SCMP_SYS(exit_group),
    /* The descriptors that it was given. */
    SCMP_SYS(read), SCMP_SYS(pread64), SCMP_SYS(write), SCMP_SYS(pwrite64), SCMP_SYS(writev),
    SCMP_SYS(recvmsg), SCMP_SYS(sendmsg), SCMP_SYS(shutdown), SCMP_SYS(close), SCMP_SYS(memfd_create),
    /* Cgroups and the log, within Landlock's rules. */
    SCMP_SYS(openat), SCMP_SYS(lseek), SCMP_SYS(fstat), SCMP_SYS(newfstatat), SCMP_SYS(fstatfs),
    SCMP_SYS(getdents64), SCMP_SYS(readlink), SCMP_SYS(readlinkat), SCMP_SYS(mkdirat),
    SCMP_SYS(unlinkat), SCMP_SYS(fallocate), SCMP_SYS(ftruncate), SCMP_SYS(fsync),
    SCMP_SYS(fdatasync),
    /* Memory, and what libraries ask about. */
    SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise), SCMP_SYS(getrandom),
    SCMP_SYS(sysinfo), SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(getuid), SCMP_SYS(geteuid),
    SCMP_SYS(getgid), SCMP_SYS(getegid),
#ifdef __SANITIZE_ADDRESS__ /* its leak check traces the threads from a process of its own */
    SCMP_SYS(clone), SCMP_SYS(ptrace), SCMP_SYS(prctl), SCMP_SYS(wait4), SCMP_SYS(getppid),
    SCMP_SYS(open), SCMP_SYS(getdents), SCMP_SYS(sigaltstack), SCMP_SYS(prlimit64),
    SCMP_SYS(arch_prctl),
#endif
};
/* clang-format on */

static int add_rules(scmp_filter_ctx filter)
{
    static const unsigned long ioctls[] = { FIONREAD, SIOCOUTQ, TIOCSWINSZ,
                                            SECCOMP_IOCTL_NOTIF_RECV, SECCOMP_IOCTL_NOTIF_SEND };
    /* Not F_SETOWN, which aims a signal. */
    static const unsigned long fcntls[] = { F_GETFD, F_SETFD,         F_GETFL,
                                            F_SETFL, F_DUPFD_CLOEXEC, F_ADD_SEALS };
    static const int mappers[] = { SCMP_SYS(mmap), SCMP_SYS(mprotect) };

    /* clone3's flags cannot be seen, so glibc is made to use clone. tgkill is for abort. */
    int r = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    if (r == 0)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                             SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
    if (r == 0)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(tgkill), 1,
                             SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid(), 0));
    if (r == 0)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), 2,
                             SCMP_A0(SCMP_CMP_EQ, AF_UNIX, 0),
                             SCMP_A1(SCMP_CMP_EQ, PROXY_PAIR_TYPE, 0));
    if (r == 0 && platform.has_no_cgroup) /* to read whose job a process is, and set nothing */
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(prlimit64), 2,
                             SCMP_A1(SCMP_CMP_EQ, RLIMIT_LOCKS, 0), SCMP_A2(SCMP_CMP_EQ, 0, 0));
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(mappers); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, mappers[i], 1,
                             SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(ioctls); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 1,
                             SCMP_A1(SCMP_CMP_EQ, ioctls[i], 0));
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(fcntls); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
                             SCMP_A1(SCMP_CMP_EQ, fcntls[i], 0));
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(plain_calls); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, plain_calls[i], 0);
    return r;
}

static int apply_seccomp(struct error *err)
{
    scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_ERRNO(EPERM)));
    int r = add_rules(filter);

    if (r == 0)
        r = seccomp_load(filter);
    seccomp_release(filter);
    return r < 0 ? error_system(err, -r, "load the server's seccomp filter") : 0;
}

static int apply_landlock(int calls_fd, int log_area_fd, struct error *err)
{
    static const struct {
        const char *path;
        uint64_t rights;
    } optional[] = {
        { "/sys/devices", LANDLOCK_READ_FILE | LANDLOCK_READ_DIR }, /* disks, and processors */
        { "/run/systemd/journal", LANDLOCK_RESOLVE_UNIX },
#ifdef __SANITIZE_ADDRESS__
        { "/proc", LANDLOCK_READ_FILE | LANDLOCK_READ_DIR },
#endif
    };
    struct landlock landlock;

    if (landlock_init(&landlock, err) < 0)
        return -err->code;
    for (size_t i = 0; i < ARRAY_LEN(optional); i++)
        landlock_allow(&landlock, optional[i].path, optional[i].rights);
    int r = 0;
    if (!platform.has_no_cgroup)
        r = landlock_allow_fd(&landlock, calls_fd, FILES | LANDLOCK_MAKE_DIR | LANDLOCK_REMOVE_DIR);
    if (r == 0 && log_area_fd >= 0)
        r = landlock_allow_fd(&landlock, log_area_fd,
                              FILES | LANDLOCK_MAKE_REG | LANDLOCK_REMOVE_FILE);
    return r < 0 ? error_system(err, -r, "add a Landlock rule") : landlock_enforce(&landlock, err);
}

int confine(int calls_fd, int log_area_fd, struct error *err)
{
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_system(err, errno, "give up privilege");
    return apply_landlock(calls_fd, log_area_fd, err) < 0 ? -err->code : apply_seccomp(err);
}
