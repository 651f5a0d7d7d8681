#include "client/cli/streams.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#define DEV_NULL makedev(1, 3)

static const char *const names[STREAM_COUNT] = { "stdin", "stdout", "stderr" };

static bool is_own_pipe(int fd, const struct stat *status)
{
    struct statfs filesystem;

    return S_ISFIFO(status->st_mode) && (status->st_uid == geteuid() || geteuid() == 0) &&
           fstatfs(fd, &filesystem) == 0 && filesystem.f_type == PIPEFS_MAGIC &&
           (fcntl(fd, F_GETFL) & O_ACCMODE) == (fd == STDIN_FILENO ? O_RDONLY : O_WRONLY);
}

static bool is_no_input(const struct stat *status)
{
    return (S_ISCHR(status->st_mode) && status->st_rdev == DEV_NULL) ||
           (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY;
}

static void pass(struct streams *streams, int stream, int fd)
{
    streams->indexes[stream] = (int)streams->passed_count;
    streams->passed[streams->passed_count++] = fd;
}

static int relay(struct streams *streams, int stream, struct error *err)
{
    struct pump *pump = &streams->pumps[stream];
    bool is_input = stream == STDIN_FILENO;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(err, errno, "cannot make a pipe for %s", names[stream]);
    pump->from = is_input ? stream : ends[0];
    pump->to = is_input ? ends[1] : stream;
    streams->tool_ends[stream] = ends[is_input ? 0 : 1];
    pass(streams, stream, streams->tool_ends[stream]);
    if (fcntl(ends[is_input ? 1 : 0], F_SETFL, O_NONBLOCK) < 0)
        return error_system(err, errno, "cannot set up the pipe for %s", names[stream]);
    return 0;
}

int streams_init(struct streams *streams, bool terminal, bool in_session, struct error *err)
{
    struct stat status[STREAM_COUNT];

    *streams = (struct streams){ .terminal = terminal, .stop = eventfd(0, EFD_CLOEXEC) };
    for (int i = 0; i < STREAM_COUNT; i++) {
        streams->indexes[i] = streams->tool_ends[i] = -1;
        streams->pumps[i] = (struct pump){ .from = -1, .to = -1, .stop = streams->stop };
    }
    streams->pumps[STDIN_FILENO].is_input = true;
    if (streams->stop < 0)
        return error_system(err, errno, "cannot make an eventfd");

    for (int i = 0; i < STREAM_COUNT; i++)
        if (fstat(i, &status[i]) < 0)
            return error_system(err, errno, "cannot examine %s", names[i]);
    for (int i = 0; i < STREAM_COUNT; i++) {
        bool has_errors = i != STDIN_FILENO && same_file(&status[i], &status[STDERR_FILENO]);
        bool outlasted = in_session && i != STDIN_FILENO;
        if ((terminal ? i != STDERR_FILENO : outlasted) ||
            (i == STDIN_FILENO && is_no_input(&status[i])))
            continue;
        if (i == STDERR_FILENO && same_file(&status[i], &status[STDOUT_FILENO]))
            streams->indexes[i] = streams->indexes[STDOUT_FILENO]; /* keeps the two in order */
        else if (!has_errors && is_own_pipe(i, &status[i]))
            pass(streams, i, i);
        else if (relay(streams, i, err) < 0)
            return -err->code;
    }
    return 0;
}

void streams_done(struct streams *streams)
{
    for (int i = 0; i < STREAM_COUNT; i++)
        excerpt_done(&streams->pumps[i].excerpt);
}

void streams_describe(const struct streams *streams, json_t *request)
{
    json_auto_t *pipes = must(json_object());

    for (int i = 0; i < STREAM_COUNT; i++)
        if (streams->indexes[i] >= 0)
            json_object_set_new(pipes, names[i], json_integer(streams->indexes[i]));
    if (json_object_size(pipes) > 0)
        json_object_set(request, "pipes", pipes);
}

/* With no copy left here, the other side of a pipe notices when the tool closes it. Two stay:
 * stderr for messages, and the pipe from a seekable stdin to count what the tool did not read. */
static void let_go(struct streams *streams)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    for (int i = 0; i < STREAM_COUNT; i++) {
        if (i != STDERR_FILENO && streams->indexes[i] >= 0 && streams->tool_ends[i] < 0)
            dup2(null, i);
        if (i != STDIN_FILENO || lseek(i, 0, SEEK_CUR) < 0)
            fd_close(&streams->tool_ends[i]);
    }
}

int streams_start(struct streams *streams, struct endpoint *endpoint, const char *id,
                  struct error *err)
{
    let_go(streams);
    if (streams->terminal) {
        if (link_connect(endpoint, &streams->pumps[STDIN_FILENO].link, err) < 0)
            return -err->code;
        streams->pumps[STDIN_FILENO].from = STDIN_FILENO;
        streams->pumps[STDIN_FILENO].id = id;
    }
    struct pump *input = &streams->pumps[STDIN_FILENO];
    return input->from >= 0 ? pump_start(input, err) : 0;
}

void streams_watch_outputs(const struct streams *streams, struct pollfd watched[OUTPUT_COUNT])
{
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        const struct pump *pump = &streams->pumps[STDOUT_FILENO + i];
        watched[i] = (struct pollfd){ .fd = pump->running ? -1 : pump->from, .events = POLLIN };
    }
}

int streams_take_outputs(struct streams *streams, const struct pollfd watched[OUTPUT_COUNT],
                         struct error *err)
{
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        struct pump *pump = &streams->pumps[STDOUT_FILENO + i];
        struct pollfd output = watched[i];
        if (output.revents == POLLHUP) /* poll looks for data first, and may miss the last write */
            poll(&output, 1, 0);
        if (output.revents == POLLHUP)
            fd_close(&pump->from);
        else if (watched[i].revents && pump_start(pump, err) < 0)
            return -err->code;
    }
    return 0;
}

static void give_back(const struct pump *input, int tool_end)
{
    int in_pipe = 0;

    /* The tool can write to its own stdin, so the count is not trusted to be in range. */
    if (tool_end >= 0 && ioctl(tool_end, FIONREAD, &in_pipe) == 0)
        lseek(STDIN_FILENO, -MIN(input->taken, input->taken - input->delivered + in_pipe),
              SEEK_CUR);
}

int streams_finish(struct streams *streams, struct error *err)
{
    struct pump *input = &streams->pumps[STDIN_FILENO];
    struct pollfd outputs[OUTPUT_COUNT];

    streams_watch_outputs(streams, outputs);
    poll(outputs, OUTPUT_COUNT, 0);
    int r = streams_take_outputs(streams, outputs, err);
    eventfd_write(streams->stop, 1);
    if (input->link)
        shutdown(link_fd(input->link), SHUT_RDWR);
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct pump *pump = &streams->pumps[i];
        pump_join(pump);
        if (pump == input)
            give_back(input, streams->tool_ends[i]);
        if (pump->error && !pump->link)
            r = error_system(err, pump->error, "cannot %s %s", pump == input ? "read" : "write to",
                             names[i]);
        fd_close(pump == input ? &pump->to : &pump->from);
        fd_close(&streams->tool_ends[i]);
    }
    link_free(input->link);
    fd_close(&streams->stop);
    return r;
}

bool streams_fill_closed(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}
