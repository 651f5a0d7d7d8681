/* The monitor and the workers, for a server in this process on a platform without cgroups. They
 * run on the server's own loop and start nothing: a process is a few pipes, and lasts until it is
 * killed or the fuzzer ends it. All that the server sends them must unpack. */
#pragma once

#include "daemon/server/base/loop.h"
#include "daemon/server/base/monitor.h"
#include "proto/command_spec.h"
#include "proto/jail_spec.h"
#include "proto/job.h"
#include "proto/meter.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <sys/socket.h>

/* A worker or a proxy. */
struct fake_child {
    uint64_t handle;
    int fd;
    struct event *event;
    bool is_chore, is_session;
    int streams[3]; /* the jail's ends of the pipes of a single call */
    LIST_ENTRY(fake_child) link;
};

struct process {
    struct fake_child *worker;
    uint64_t job; /* or WHOLE_JAIL */
    int streams[3];
    LIST_ENTRY(process) link;
};

static LIST_HEAD(, fake_child) fake_children; /* both have the newest first */
static LIST_HEAD(, process) processes;
static int monitors_fd = -1;

__typeof__(message_send) REAL(message_send);

static void close_fds(int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        fd_close(&fds[i]);
}

static void tell_server(const struct fake_child *child, uint32_t type, const void *body,
                        size_t size)
{
    REAL(message_send)(child->fd, type, body, size, NULL, 0);
}

/* Takes `fds`. */
static void pass_to_server(const struct fake_child *child, uint32_t type, const void *body,
                           size_t size, int *fds, size_t count)
{
    REAL(message_send)(child->fd, type, body, size, fds, count);
    close_fds(fds, count);
}

static void make_pipes(int jails[3], int servers[3])
{
    for (int i = 0; i < 3; i++) {
        int ends[2];
        require(pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0);
        jails[i] = ends[i != STDIN_FILENO];
        servers[i] = ends[i == STDIN_FILENO];
    }
}

static void process_free(struct process *process)
{
    LIST_REMOVE(process, link);
    close_fds(process->streams, 3);
    free(process);
}

static void fake_child_exit(struct fake_child *child)
{
    for (struct process *process = LIST_FIRST(&processes), *next; process; process = next) {
        next = LIST_NEXT(process, link);
        if (process->worker == child)
            process_free(process);
    }
    child_note_exit_later(child->handle);
    LIST_REMOVE(child, link);
    event_drop(&child->event);
    close_fds(child->streams, 3);
    close(child->fd);
    free(child);
}

static void end_job(struct fake_child *worker, uint64_t job, const struct exit_report *report)
{
    struct job_news news = { job, JOB_EMPTY, .has_run = true, .report = *report };
    struct process *process;

    if (job == WHOLE_JAIL) {
        tell_server(worker, MESSAGE_ENDED, report, sizeof(*report));
        fake_child_exit(worker);
        return;
    }
    LIST_FOREACH (process, &processes, link)
        if (process->worker == worker && process->job == job)
            break;
    if (process)
        process_free(process);
    else
        news.has_run = !(news.has_failed = true);
    tell_server(worker, JOB_NEWS, &news, sizeof(news));
}

static void take_spec(struct fake_child *worker, const struct message *message)
{
    int fds[MESSAGE_FDS];
    struct jail_spec spec;
    struct error err;

    require(jail_spec_unpack(message->body, message->size, &spec, &err) == 0);
    worker->is_chore = spec.stage.verb > STAGE_USE;
    worker->is_session = spec.n.is_session;
    if (spec.n.proxy)
        pass_to_server(worker, MESSAGE_PROXY, NULL, 0, (int[]){ eventfd(0, EFD_CLOEXEC) }, 1);
    jail_spec_done(&spec);
    if (worker->is_chore)
        return;
    make_pipes(worker->streams, fds);
    fds[CONFINED_FD_LISTENER] = eventfd(0, EFD_CLOEXEC);
    pass_to_server(worker, MESSAGE_CONFINED, &(struct confinement){ 0 }, sizeof(struct confinement),
                   fds, ARRAY_LEN(fds));
    if (worker->is_session)
        tell_server(worker, MESSAGE_OPENED, NULL, 0);
}

/* Returns whether it asks for a terminal. */
static bool check_command(const char *body, size_t size)
{
    struct command_spec command;
    struct error err;

    require(command_spec_unpack(body, size, &command, &err) == 0 && command.argv.count > 0);
    bool has_terminal = command.n.rows > 0;
    command_spec_done(&command);
    return has_terminal;
}

static struct process *process_new(struct fake_child *worker, uint64_t job)
{
    struct process *process = must_calloc(1, sizeof(*process));

    *process = (struct process){ worker, job, .streams = { -1, -1, -1 } };
    LIST_INSERT_HEAD(&processes, process, link);
    return process;
}

static void start_call(struct fake_child *worker, struct message *message)
{
    struct process *process = process_new(worker, WHOLE_JAIL);
    int terminal[3];

    if (!worker->is_chore && check_command(message->body, message->size)) {
        close_fds(worker->streams, 3);
        make_pipes(worker->streams, terminal);
        pass_to_server(worker, MESSAGE_TERMINAL, NULL, 0, terminal, 2);
        close(terminal[2]);
    }
    for (int i = 0; i < 3; i++)
        process->streams[i] = fd_take(worker->is_chore ? &message->fds[i] : &worker->streams[i]);
    if (!worker->is_chore)
        tell_server(worker, MESSAGE_EXECUTING, NULL, 0);
    tell_server(worker, MESSAGE_STARTED, NULL, 0);
}

static void start_job(struct fake_child *worker, uint64_t job, const struct message *message)
{
    size_t skipped = sizeof(struct job_order);
    struct job_news news = { job, JOB_RUNNING, .has_run = true };
    int fds[3];

    news.has_terminal = check_command(message->body + skipped, message->size - skipped);
    make_pipes(process_new(worker, job)->streams, fds);
    pass_to_server(worker, JOB_NEWS, &news, sizeof(news), fds, 3);
}

static void on_order(evutil_socket_t fd, short what UNUSED, void *data)
{
    static const struct exit_report killed = { .wait_status = SIGKILL, .terminated = true };
    AUTO_MESSAGE struct message message;
    struct fake_child *child = data;
    uint64_t job = WHOLE_JAIL; /* every order about a job starts with its number */

    if (message_receive(fd, &message) < 0) {
        fake_child_exit(child);
        return;
    }
    if (message.size >= sizeof(job))
        memcpy(&job, message.body, sizeof(job));
    struct reading reading = { job, .is_frozen = message.type == METER_FREEZE };
    if (message.type == MESSAGE_SPEC)
        take_spec(child, &message);
    else if (message.type == MESSAGE_COMMAND)
        start_call(child, &message);
    else if (message.type == JOB_COMMAND)
        start_job(child, job, &message);
    else if (message.type == METER_FREEZE || message.type == METER_READ)
        tell_server(child, METER_READINGS, &reading, sizeof(reading));
    else if (message.type == METER_KILL || message.type == MESSAGE_TERMINATE ||
             message.type == JOB_TERMINATE || message.type == JOB_RELEASE)
        end_job(child, job, &killed);
}

/* Takes `fd`. */
static uint64_t fake_child_new(int fd)
{
    static uint64_t last_handle;
    struct fake_child *child = must_calloc(1, sizeof(*child));

    *child = (struct fake_child){ ++last_handle, fd, event_watch(fd, EV_READ, on_order, child),
                                  .streams = { -1, -1, -1 } };
    LIST_INSERT_HEAD(&fake_children, child, link);
    return child->handle;
}

static void end_child(uint64_t handle)
{
    struct fake_child *child;

    LIST_FOREACH (child, &fake_children, link)
        if (child->handle == handle)
            break;
    if (child)
        fake_child_exit(child);
}

static void serve_as_monitor(uint32_t type, const struct monitor_request *request, const int *fds)
{
    struct monitor_reply reply = { 0 };
    int pair[2] = { -1, -1 };

    if (type == MONITOR_END_CHILD) {
        end_child(request->child);
        return;
    }
    if (type == MONITOR_START_WORKER) {
        require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0);
        reply.value = fake_child_new(pair[0]);
    } else if (type == MONITOR_START_PROXY) {
        reply.value = fake_child_new(dup(fds[2]));
    }
    require(REAL(message_send)(monitors_fd, 0, &reply, sizeof(reply), &pair[1], 1) == 0);
    fd_close(&pair[1]);
}

int STAND_IN(message_send)(int socket, uint32_t type, const void *body, size_t size, const int *fds,
                           size_t fd_count)
{
    if (socket != SERVER_REQUESTS_FD)
        return REAL(message_send)(socket, type, body, size, fds, fd_count);
    serve_as_monitor(type, body, fds);
    return 0;
}

int REAL(ioctl)(int fd, unsigned long request, ...);

/* A terminal is a pipe here. */
int STAND_IN(ioctl)(int fd, unsigned long request, ...)
{
    va_list list;

    va_start(list, request);
    void *argument = va_arg(list, void *);
    va_end(list);
    return request == TIOCSWINSZ ? 0 : REAL(ioctl)(fd, request, argument);
}

/* Before any other descriptor is opened. */
static void fake_monitor_init(void)
{
    int pair[2];

    close(SERVER_REQUESTS_FD);
    require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0 &&
            pair[0] == SERVER_REQUESTS_FD);
    monitors_fd = pair[1];
}
