/* Pid 1 starts the tool's process, gives up its own privilege and passes the command on. */

#include "proto/job.h"
#include "worker/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

/* A cgroup with others below it may hold no process, and the session's has to be the root of the
 * jail's cgroup namespace. So the first child only makes that, and leaves the rest to a second. */
static int move_to_own_leaf(struct jail *jail, struct error *err)
{
    struct stat status = { .st_uid = getuid() };
    AUTO_CLOSE int leaf = -1;

    if (jail->has_cgroup && ((leaf = openat(jail->launch.fds[LAUNCH_FD_LEAF], RESIDENT_CGROUP,
                                            O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)) < 0 ||
                             fstat(leaf, &status) < 0))
        return error_system(err, errno, "open the resident's cgroup");
    jail->cgroup_owner = status.st_uid;
    pid_t pid = fork_into(leaf, CLONE_PARENT, 0);
    if (pid > 0)
        _exit(0);
    return pid < 0 ? error_system(err, errno, "start the resident") : 0;
}

int fork_tool(struct jail *jail, struct error *err)
{
    int link[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0)
        return error_system(err, errno, "make a socket pair");
    jail->tool = fork_into(jail->launch.fds[LAUNCH_FD_LEAF], CLONE_NEWCGROUP, SIGCHLD);
    if (jail->tool < 0)
        return error_system(err, errno, "start a process in the call's cgroup%s",
                            errno == EAGAIN ? " (a budget of tasks is used up)" : "");
    jail->link_fd = link[jail->tool == 0];
    close(link[jail->tool != 0]);
    if (jail->tool != 0) {
        message_done(&jail->launch);
        message_done(&jail->spec_message);
    }
    return jail->tool == 0 && jail->spec.n.is_session ? move_to_own_leaf(jail, err) : 0;
}

int receive_command(struct jail *jail, struct error *err)
{
    int r = message_receive(WORKER_CONTROL_FD, &jail->start);

    if (r < 0 || jail->start.type != MESSAGE_COMMAND)
        return error_system(err, r < 0 ? -r : EBADMSG, "receive the command");
    return 0;
}

/* The tool has another uid than the caller, and /dev/stderr must still open. Changing a stranger's
 * pipe would let the caller open the end that it was not given. */
int share_passed_pipes(struct jail *jail, struct error *err)
{
    uid_t caller = jail->spec.caller.uid;
    struct statfs system;
    struct stat status;

    /* A jail made ahead has just looked at its paths as the caller. */
    if (jail->made_ahead && !message_has_fds(&jail->start, 0) && credentials_become_root(err) < 0)
        return -err->code;
    for (int i = 0; i < 3; i++) {
        int fd = jail->start.fds[i];
        if (fd < 0)
            continue;
        if (fstatfs(fd, &system) < 0 || fstat(fd, &status) < 0)
            return error_system(err, errno, "look at stream %d", i);
        if (system.f_type != PIPEFS_MAGIC || (status.st_uid != caller && caller != 0))
            return error_set(err, EPERM, "stream %d is not a pipe of the caller's", i);
        if (fchmod(fd, 0666) < 0)
            return error_system(err, errno, "open stream %d to the tool", i);
    }
    return 0;
}

/* With the tool's effective uid, pid 1 can signal the tool and look at its files. With another real
 * uid, the tool can neither signal, trace nor limit pid 1. */
int drop_init_privilege(struct jail *jail, struct error *err)
{
    struct credentials init = jail_credentials(jail);

    fd_close(&jail->mountinfo_fd);
    fd_close(&jail->host_mounts_fd);
    fd_close(&jail->host_root_fd);
    for (size_t i = 0; i < jail->plan.count; i++)
        fd_close(&jail->plan.places[i].at.fd);
    init.real_uid = jail->init_uid;
    init.for_good = true;
    return credentials_become(&init, err);
}

/* Does not return if the tool's process reports a failure. */
static int hear_tool(struct jail *jail)
{
    AUTO_MESSAGE struct message said;
    int r = message_receive(jail->link_fd, &said);

    if (r == 0 && said.type == MESSAGE_FAILED) {
        message_send(WORKER_CONTROL_FD, MESSAGE_FAILED, said.body, said.size, NULL, 0);
        _exit(1);
    }
    return r;
}

int await_resident(struct jail *jail, struct error *err)
{
    int r = hear_tool(jail);

    if (r == 0 && waitpid(jail->tool, NULL, 0) < 0)
        r = -errno;
    return r < 0 ? error_system(err, -r, "hear from the resident") : 0;
}

/* The tool's process then reports a failure, or its end of the link closes, which exec does. */
int release_tool(struct jail *jail, struct error *err)
{
    struct pollfd control = { .fd = WORKER_CONTROL_FD };

    if (poll(&control, 1, 0) != 0)
        return error_set(err, ECONNRESET, "the server has gone");
    jail->started_usec = now_usec();
    int r = message_send(jail->link_fd, MESSAGE_COMMAND, jail->start.body, jail->start.size,
                         jail->start.fds, 3);
    message_done(&jail->start);
    if (r < 0 && r != -EPIPE && r != -ECONNRESET) /* else it has failed, and has said why */
        return error_system(err, -r, "pass the command on");

    r = hear_tool(jail);
    if (r == -ECONNRESET)
        r = message_send(WORKER_CONTROL_FD, MESSAGE_STARTED, NULL, 0, NULL, 0);
    if (r < 0)
        _exit(1); /* the tool may have run, so this is no failure to set up */
    return 0;
}
