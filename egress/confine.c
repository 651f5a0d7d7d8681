#include "egress/confine.h"

#include "lib/base/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

/* clang-format off */
static const int plain_calls[] = {
    /* The event loop. */
    SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait), SCMP_SYS(epoll_pwait), SCMP_SYS(epoll_pwait2),
    SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(restart_syscall),
    /* Connections and lookups. */
    SCMP_SYS(accept4), SCMP_SYS(connect), SCMP_SYS(getsockopt), SCMP_SYS(setsockopt),
    SCMP_SYS(recvfrom), SCMP_SYS(sendto), SCMP_SYS(write), SCMP_SYS(writev), SCMP_SYS(pipe2),
    SCMP_SYS(splice), SCMP_SYS(shutdown), SCMP_SYS(close), SCMP_SYS(getrandom), SCMP_SYS(getpid),
    /* TLS, and the descriptors that it was given. */
    SCMP_SYS(read), SCMP_SYS(pread64), SCMP_SYS(recvmsg), SCMP_SYS(futex), SCMP_SYS(time),
    /* Memory, and the end. */
    SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise), SCMP_SYS(exit_group),
    /* AddressSanitizer asks before _exit. Always allowed, so that there is one filter to test. */
    SCMP_SYS(sigaltstack),
};
/* clang-format on */

static int add_rules(scmp_filter_ctx filter)
{
    static const int families[] = { AF_INET, AF_INET6 };
    int r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1,
                             SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));

    if (r == 0)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
                             SCMP_A1(SCMP_CMP_EQ, F_SETPIPE_SZ, 0));
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(plain_calls); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, plain_calls[i], 0);
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(families); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3,
                             SCMP_A0(SCMP_CMP_EQ, families[i], 0),
                             SCMP_A1(SCMP_CMP_EQ, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                             SCMP_A2(SCMP_CMP_EQ, 0, 0));
    return r;
}

static int apply_seccomp(struct error *err)
{
    scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_ERRNO(EPERM)));
    int r = add_rules(filter);

    if (r == 0)
        r = seccomp_load(filter);
    seccomp_release(filter);
    return r < 0 ? error_system(err, -r, "load the seccomp filter") : 0;
}

int confine(struct error *err)
{
    struct landlock no_files;

    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_system(err, errno, "give up privilege");
    int r = landlock_init(&no_files, err);
    if (r == 0)
        r = landlock_enforce(&no_files, err);
    return r < 0 ? r : apply_seccomp(err);
}
