/* Takes from the MCP parser everything but its descriptors. */
#include "client/mcp/broker.h"

#include "lib/base/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NOBODY 65534

static int close_other_fds(int keep_fd, int other_keep_fd)
{
    int last = MAX(keep_fd, other_keep_fd);

    for (int fd = STDERR_FILENO + 1; fd < last; fd++)
        if (fd != keep_fd && fd != other_keep_fd)
            close(fd);
    return close_range(last + 1, ~0U, 0);
}

static int drop_privilege(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

    if ((getuid() == 0 || geteuid() == 0) &&
        (setgroups(0, NULL) < 0 || setresgid(NOBODY, NOBODY, NOBODY) < 0 ||
         setresuid(NOBODY, NOBODY, NOBODY) < 0))
        return -1;
    /* A change of uid resets the last two. */
    if (syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0)
        return -1;
    return prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/* Landlock leaves sockets open to it: it could otherwise connect to the supervisor anew. */
static int filter_syscalls(void)
{
    static const int allowed[] = {
        SCMP_SYS(read),
        SCMP_SYS(readv),
        SCMP_SYS(write),
        SCMP_SYS(writev),
        SCMP_SYS(recvfrom),
        SCMP_SYS(recvmsg),
        SCMP_SYS(sendmsg),
        SCMP_SYS(poll),
        SCMP_SYS(ppoll),
        SCMP_SYS(close),
        SCMP_SYS(pipe2),
        SCMP_SYS(brk),
        SCMP_SYS(mmap),
        SCMP_SYS(mremap),
        SCMP_SYS(munmap),
        SCMP_SYS(madvise),
        SCMP_SYS(futex),
        SCMP_SYS(clock_gettime),
        SCMP_SYS(gettimeofday),
        SCMP_SYS(getpid),
        SCMP_SYS(getuid),
        SCMP_SYS(geteuid),
        SCMP_SYS(getgid),
        SCMP_SYS(getegid),
        SCMP_SYS(restart_syscall),
        SCMP_SYS(exit_group),
        SCMP_SYS(sigaltstack), /* for ASan */
    };
    static const int fcntl_commands[] = { F_GETFL, F_SETFL };
    scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_ERRNO(EPERM)));
    int r = 0;

    for (size_t i = 0; r == 0 && i < ARRAY_LEN(allowed); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(fcntl_commands); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
                             SCMP_A1(SCMP_CMP_EQ, fcntl_commands[i], 0));
    if (r == 0)
        r = seccomp_load(filter);
    seccomp_release(filter);
    return r;
}

int mcp_confine(int keep_fd, int other_keep_fd, struct error *err)
{
    struct landlock landlock;

    if (close_other_fds(keep_fd, other_keep_fd) < 0)
        return error_system(err, errno, "close the MCP parser's other descriptors");
    if (drop_privilege() < 0)
        return error_system(err, errno, "drop the MCP parser's privileges");
    if (landlock_init(&landlock, err) < 0 || landlock_enforce(&landlock, err) < 0)
        return -err->code;

    int r = filter_syscalls();
    return r < 0 ? error_system(err, -r, "filter the MCP parser's system calls") : 0;
}
