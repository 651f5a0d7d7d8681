#include "client/mcp/shell_orders.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static void keep(int pipe_fd, const char *socket, const char *session)
{
    struct link *link = NULL;
    json_t *reply = NULL;
    struct error ignored;
    char byte;

    /* A client waits for the server's streams to close. */
    if (dup2(pipe_fd, STDIN_FILENO) < 0 || close_range(STDOUT_FILENO, ~0U, 0) < 0)
        return;
    if (TEMP_FAILURE_RETRY(read(STDIN_FILENO, &byte, 1)) == 0 &&
        link_open(socket, &link, &ignored) == 0)
        link_call(link, "CloseSession", json_pack("{ss}", "session", session), &reply, &ignored);
}

/* It leaves both the process group and the tree, since clients kill a server by either. */
int shell_keeper_start(const char *socket, const char *session, struct error *err)
{
    int ends[2], status = -1;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(err, errno, "make a pipe for the session's keeper");
    signal(SIGCHLD, SIG_DFL);

    pid_t child = fork();
    if (child == 0) {
        child = setsid() < 0 ? -1 : fork();
        if (child == 0)
            keep(ends[0], socket, session);
        _exit(child < 0);
    }
    close(ends[0]);
    if (child > 0 && waitpid(child, &status, 0) == child && status == 0)
        return ends[1];
    close(ends[1]);
    return error_set(err, EAGAIN, "cannot start the process that closes the session in the end");
}
