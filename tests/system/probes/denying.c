/* denying namespaces|mounts COMMAND...: runs a command under a filter. The first denies new user
 * namespaces as a container's does; the second every mount, as a security module may. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IS(number, yes, no) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, yes, no)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

static struct sock_filter namespaces[] = {
    LOAD(nr),
    IS(SYS_clone3, 0, 1),
    RETURN(SECCOMP_RET_ERRNO | ENOSYS),
    IS(SYS_clone, 1, 0),
    IS(SYS_unshare, 0, 3),
    LOAD(args),
    BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_NEWUSER, 0, 1),
    RETURN(SECCOMP_RET_ERRNO | EPERM),
    RETURN(SECCOMP_RET_ALLOW),
};

static struct sock_filter mounts[] = {
    LOAD(nr),
    IS(SYS_mount, 2, 0),
    IS(SYS_fsopen, 1, 0),
    IS(SYS_open_tree, 0, 1),
    RETURN(SECCOMP_RET_ERRNO | EACCES),
    RETURN(SECCOMP_RET_ALLOW),
};

int main(int argc, char **argv)
{
    struct sock_fprog program = { sizeof(mounts) / sizeof(mounts[0]), mounts };

    if (argc > 2 && strcmp(argv[1], "namespaces") == 0)
        program = (struct sock_fprog){ sizeof(namespaces) / sizeof(namespaces[0]), namespaces };
    errno = EINVAL;
    if (argc > 2 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
        execvp(argv[2], argv + 2);
    perror("denying");
    return 99;
}
