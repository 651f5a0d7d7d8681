/* without NAME COMMAND...: runs a command on a kernel that seems to lack one system call, or
 * SO_PEERPIDFD. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct {
    const char *name;
    unsigned number;
} calls[] = {
    { "acct", SYS_acct },
    { "capset", SYS_capset },
    { "clone3", SYS_clone3 },
    { "close_range", SYS_close_range },
    { "landlock_add_rule", SYS_landlock_add_rule },
    { "landlock_create_ruleset", SYS_landlock_create_ruleset },
    { "landlock_restrict_self", SYS_landlock_restrict_self },
    { "mount_setattr", SYS_mount_setattr },
    { "move_mount", SYS_move_mount },
    { "pivot_root", SYS_pivot_root },
    { "seccomp", SYS_seccomp },
    { "setgroups", SYS_setgroups },
    { "setns", SYS_setns },
    { "setresuid", SYS_setresuid },
    { "setsid", SYS_setsid },
};

static int remove_call(unsigned number)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { .len = sizeof(code) / sizeof(code[0]), .filter = code };

    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static int remove_peer_pidfd(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getsockopt, 0, 5),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SOL_SOCKET, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 77, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOPROTOOPT),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { .len = sizeof(code) / sizeof(code[0]), .filter = code };

    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(int argc, char **argv)
{
    errno = EINVAL;
    if (argc > 2 && strcmp(argv[1], "SO_PEERPIDFD") == 0 && remove_peer_pidfd() == 0)
        execvp(argv[2], argv + 2);
    for (size_t i = 0; argc > 2 && i < sizeof(calls) / sizeof(calls[0]); i++)
        if (strcmp(argv[1], calls[i].name) == 0 && remove_call(calls[i].number) == 0)
            execvp(argv[2], argv + 2);
    perror("without");
    return 99;
}
