#include "daemon/server/streams/streams.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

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
    if (fstat(fd, &status) < 0 || (status.st_uid != caller && caller != 0))
        return error_set(err, EPERM,
                         "pipes.%s belongs to another user; relay through a pipe of your own",
                         names[stream]);
    if ((streams->passed_fds[stream] = fcntl(fd, F_DUPFD_CLOEXEC, 3)) < 0)
        return error_system(err, errno, "take pipes.%s", names[stream]);
    return 0;
}

bool streams_is_piped(const struct request *request, int stream)
{
    if (request->rows > 0 || request->pipes[stream] >= 0)
        return false;
    return stream != 0 || request->input || request->input_streams;
}

int streams_init(struct streams *streams, struct account *tenant, uid_t caller,
                 struct request *request, struct passed_fds *passed, struct output_watch watch,
                 struct error *err)
{
    bool terminal = request->rows > 0, typed = terminal && request->pipes[0] < 0;
    unsigned used = 0;

    *streams = (struct streams){ .in = { .tenant = tenant, .fd = -1, .terminal = typed },
                                 .passed_fds = { -1, -1, -1 },
                                 .terminal = terminal,
                                 .takes_input = request->input_streams };
    for (int i = 0; i < 3; i++)
        streams->piped[i] = streams_is_piped(request, i);
    output_init(&streams->out, "stdout", tenant, watch);
    output_init(&streams->err, "stderr", tenant, watch);
    streams->out.passed = request->pipes[1] >= 0 && !terminal;
    streams->out.is_terminal = terminal;
    streams->err.passed = request->pipes[2] >= 0;
    if ((request->input || typed) && !streams->takes_input)
        input_offer(&streams->in, request->input, request->input_size, true, (struct feeder){ 0 });
    request->input = NULL;

    for (int i = 0; i < 3; i++) {
        if (request->pipes[i] < 0)
            continue;
        if (take_pipe(streams, i, request->pipes[i], passed, caller, err) < 0)
            return -err->code;
        used |= 1U << request->pipes[i];
    }
    if (used != (1U << passed->count) - 1)
        return error_set(err, EINVAL, "a descriptor was passed that \"pipes\" does not name");
    while (passed->count > 0) /* each has a copy now, so this cannot wait */
        fd_close(&passed->fds[--passed->count]);
    return 0;
}

static void close_passed_fds(struct streams *streams)
{
    struct passed_fds passed = { 0 };

    for (int i = 0; i < 3; i++)
        if (streams->passed_fds[i] >= 0)
            passed.fds[passed.count++] = fd_take(&streams->passed_fds[i]);
    passed_close(streams->in.tenant->parent, &passed);
}

void streams_start(struct streams *streams, int pipes[3], int terminal[2])
{
    int *own[] = { &streams->in.fd, &streams->out.fd, &streams->err.fd };

    for (int i = 0; i < 3; i++) {
        if (streams->piped[i])
            *own[i] = fd_take(&pipes[i]);
        fd_close(&pipes[i]);
    }
    if (streams->in.terminal)
        streams->in.fd = fd_take(&terminal[0]);
    if (streams->terminal)
        streams->out.fd = fd_take(&terminal[1]);
    close_passed_fds(streams);
    streams_resume(streams);
    input_push(&streams->in);
}

void streams_resume(struct streams *streams)
{
    output_resume(&streams->out);
    output_resume(&streams->err);
}

void streams_done(struct streams *streams)
{
    if (!streams->in.tenant)
        return;
    close_passed_fds(streams);
    input_done(&streams->in);
    output_done(&streams->out);
    output_done(&streams->err);
}
