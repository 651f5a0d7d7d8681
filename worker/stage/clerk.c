#include "worker/stage/clerk.h"

#include "proto/platform.h"
#include "worker/stage/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

/* A file that its owner has closed to itself must still be read, and replaced. */
static bool become_clerk(const struct jail *jail)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    const uint32_t kept = 1U << CAP_DAC_OVERRIDE;
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { kept, kept, kept } };
    struct credentials clerk = jail_credentials(jail);
    struct error err;

    clerk.capabilities = CAPABILITY(platform.is_rootless ? CAP_DAC_OVERRIDE : CAP_SYS_ADMIN);
    clerk.for_good = true;
    return credentials_become(&clerk, &err) == 0 &&
           (platform.is_rootless || setns(stage.userns_fd, CLONE_NEWUSER) == 0) &&
           syscall(SYS_capset, &header, sets) == 0 &&
           prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE, 0, 0) == 0;
}

/* In a namespace that has the base view, and nothing of a tool's. */
static void execute(const struct jail *jail, const char *verb, int fds[CLERK_FDS])
{
    int program = fcntl(jail->launch.fds[LAUNCH_FD_CLERK], F_DUPFD_CLOEXEC, CLERK_FDS);
    bool good = (jail->spec.stage.verb == STAGE_USE || setns(jail->mounts_fd, CLONE_NEWNS) == 0) &&
                chdir("/") == 0 && become_clerk(jail);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    for (int i = 0; i < CLERK_FDS; i++) /* out of the way first */
        good &= (fds[i] = fcntl(fds[i] < 0 ? null : fds[i], F_DUPFD_CLOEXEC, CLERK_FDS)) >= 0;
    for (int i = 0; i < CLERK_FDS && good; i++)
        good = dup2(fds[i], i) == i;
    if (good && close_range(CLERK_FDS, ~0U, CLOSE_RANGE_CLOEXEC) == 0)
        fexecve(program, (char *[]){ "tooljail-stage", (char *)verb, NULL }, (char *[]){ NULL });
    _exit(127);
}

/* The attributes go to the clerk as they are. */
static int tell_mark(int socket, int folder)
{
    char value[PATH_MAX];
    const char *opaque = platform.is_rootless ? "user.overlay.opaque" : "trusted.overlay.opaque";
    ssize_t size = fgetxattr(folder, opaque, value, sizeof(value));

    if (size == 1 && value[0] == 'y')
        return message_send(socket, MARK_OPAQUE, NULL, 0, NULL, 0);
    if (size >= 0 || errno == ENODATA) /* a rootless worker finds none, and needs none */
        size = fgetxattr(folder, "trusted.overlay.redirect", value, sizeof(value));
    enum mark mark = size >= 0 ? MARK_RENAMED : errno == ENODATA ? MARK_NONE : MARK_UNREADABLE;
    return message_send(socket, mark, value, (size_t)MAX(size, 0), NULL, 0);
}

int clerk_run(const struct jail *jail, const char *verb, int input, int output, struct error *err)
{
    bool is_chore = jail->spec.stage.verb != STAGE_USE; /* the stagehand is in that cgroup itself */
    int marks[2], status = 0, r = 0;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, marks) < 0)
        return error_system(err, errno, "make a socket pair");
    int fds[CLERK_FDS] = {
        input,         output,           STDERR_FILENO,     marks[1],
        stage.info_fd, stage.notes_tree, stage.layers_tree, jail->lowers ? jail->lowers[0].tree : -1
    };
    pid_t pid = fork_into(is_chore ? jail->launch.fds[LAUNCH_FD_STAGE_LEAF] : -1, 0, SIGCHLD);
    if (pid == 0)
        execute(jail, verb, fds);
    fd_close(&marks[1]);
    while (pid > 0 && r == 0) {
        AUTO_MESSAGE struct message asked;
        if ((r = message_receive_small(marks[0], &asked)) == 0)
            r = tell_mark(marks[0], asked.fds[0]);
    }
    fd_close(&marks[0]);
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return error_system(err, errno, "run tooljail-stage");
    if (WIFSIGNALED(status))
        return error_set(err, EIO, "tooljail-stage was ended by signal %d", WTERMSIG(status));
    return status != 0 ? error_set(err, EIO, "tooljail-stage %s failed with status %d", verb,
                                   WEXITSTATUS(status))
                       : 0;
}
