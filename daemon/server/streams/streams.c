#include "daemon/server/streams/streams.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* The tool has another uid, and /dev/stderr must still open. */
#define PIPE_MODE 0666

static int take_pipe(struct streams *streams, int stream, int64_t index,
                     const struct passed_fds *passed, uid_t caller, struct error *err)
{
    static const char *const names[] = { "stdin", "stdout", "stderr" };
    struct stat status;

    if (index >= (int64_t)passed->count)
        return error_set(err, EINVAL, "pipes.%s names descriptor %d, but %zu were passed",
                         names[stream], (int)index, passed->count);
    int fd = passed->fds[index];
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) == (stream == 0 ? O_WRONLY : O_RDONLY))
        return error_set(err, EINVAL, "pipes.%s is the wrong end of its pipe", names[stream]);
    /* Changing another's pipe would let the caller open the end that it was not given. */
    if (fstat(fd, &status) < 0 || (status.st_uid != caller && caller != 0))
        return error_set(err, EPERM,
                         "pipes.%s belongs to another user; relay through a pipe of your own",
                         names[stream]);
    if (fchmod(fd, PIPE_MODE) < 0 ||
        (streams->tool_fds[stream] = fcntl(fd, F_DUPFD_CLOEXEC, 3)) < 0)
        return error_system(err, errno, "take pipes.%s", names[stream]);
    streams->passed[stream] = true;
    return 0;
}

int streams_init(struct streams *streams, struct connection *connection, struct account *tenant,
                 struct request *request, const struct passed_fds *passed, bool streamed,
                 size_t limit, struct error *err)
{
    bool terminal = request->rows > 0, typed = terminal && request->pipes[0] < 0;
    unsigned used = 0;

    *streams = (struct streams){ .in = { .tenant = tenant, .fd = -1, .terminal = typed },
                                 .tool_fds = { -1, -1, -1 },
                                 .terminal = terminal,
                                 .fed = request->input || request->input_streams || typed,
                                 .takes_input = request->input_streams };
    output_init(&streams->out, "stdout", connection, tenant, streamed, limit);
    output_init(&streams->err, "stderr", connection, tenant, streamed, limit);
    streams->out.passed = request->pipes[1] >= 0 && !terminal;
    streams->err.passed = request->pipes[2] >= 0;
    if (streams->fed && !streams->takes_input)
        input_offer(&streams->in, request->input, request->input_size, true, NULL);
    request->input = NULL;

    for (int i = 0; i < 3; i++) {
        if (request->pipes[i] < 0)
            continue;
        if (take_pipe(streams, i, request->pipes[i], passed, connection_peer(connection)->uid,
                      err) < 0)
            return -err->code;
        used |= 1U << request->pipes[i];
    }
    if (used != (1U << passed->count) - 1)
        return error_set(err, EINVAL, "a descriptor was passed that \"pipes\" does not name");
    return 0;
}

int streams_open(struct streams *streams, struct error *err)
{
    int *own[] = { &streams->in.fd, &streams->out.fd, &streams->err.fd };

    for (int i = 0; i < 3 && !streams->terminal; i++) {
        int pair[2];
        if (streams->tool_fds[i] >= 0 || (i == 0 && !streams->fed))
            continue;
        if (pipe2(pair, O_CLOEXEC) < 0)
            return error_system(err, errno, "make a pipe");
        streams->tool_fds[i] = pair[i != 0];
        *own[i] = pair[i == 0];
        if (fchmod(pair[0], PIPE_MODE) < 0 || fcntl(*own[i], F_SETFL, O_NONBLOCK) < 0)
            return error_system(err, errno, "set a pipe up");
    }
    return 0;
}

int streams_use_terminal(struct streams *streams, int master_fd)
{
    streams->out.fd = master_fd;
    if (streams->in.terminal && (streams->in.fd = fcntl(master_fd, F_DUPFD_CLOEXEC, 3)) < 0)
        return -errno;
    return 0;
}

static void close_tool_fds(struct streams *streams)
{
    struct passed_fds passed = { 0 };

    for (int i = 0; i < 3; i++) {
        if (streams->passed[i] && streams->tool_fds[i] >= 0)
            passed.fds[passed.count++] = fd_take(&streams->tool_fds[i]);
        fd_close(&streams->tool_fds[i]);
    }
    passed_close(streams->in.tenant->parent, &passed);
}

void streams_start(struct streams *streams)
{
    close_tool_fds(streams);
    streams_resume(streams);
    input_push(&streams->in);
}

void streams_resume(struct streams *streams)
{
    output_start(&streams->out);
    output_start(&streams->err);
}

void streams_done(struct streams *streams)
{
    if (!streams->in.tenant)
        return;
    close_tool_fds(streams);
    input_done(&streams->in);
    output_done(&streams->out);
    output_done(&streams->err);
}
