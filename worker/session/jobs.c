#include "worker/session/jobs.h"

#include "worker/session/closer.h"
#include "worker/session/memory_use.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define HEARING_FAULTS_MAX 4

struct job_list jobs;

struct job *job_find(uint64_t number)
{
    struct job *job;

    LIST_FOREACH (job, &jobs, link)
        if (job->news.number == number)
            break;
    return job;
}

bool job_is_alive(const struct job *job)
{
    return job->news.phase > JOB_WAITING && job->news.phase < JOB_EMPTY;
}

bool jobs_have_one_alive(bool with_errands)
{
    const struct job *job;

    LIST_FOREACH (job, &jobs, link)
        if (job_is_alive(job) && (with_errands || !job->order.is_errand))
            break;
    return job != NULL;
}

static void close_streams(struct job *job)
{
    closer_take(job->streams, ARRAY_LEN(job->streams));
}

static void close_fork_fds(struct job *job)
{
    for (size_t i = 0; i < ARRAY_LEN(job->fork_fds); i++)
        fd_close(&job->fork_fds[i]);
}

static void close_all(struct job *job)
{
    fd_close(&job->link_fd);
    close_fork_fds(job);
    close_streams(job);
    if (job->command.body)
        closer_take(job->command.fds, 3);
    message_done(&job->command);
}

static void free_if_done(struct job *job)
{
    if (!job->is_released || job->news.phase != JOB_EMPTY)
        return;
    LIST_REMOVE(job, link);
    meter_remove_group(&job->group);
    close_all(job);
    free(job);
}

void job_tell(struct job *job)
{
    bool sends_streams = !job->has_sent_streams && job->news.phase >= JOB_RUNNING;

    memory_use_note_job(job);
    if (job->news.phase >= JOB_EXITED)
        meter_tell(false);
    if (message_send(WORKER_CONTROL_FD, JOB_NEWS, &job->news, sizeof(job->news), job->streams,
                     sends_streams ? ARRAY_LEN(job->streams) : 0) < 0)
        _exit(1); /* no job outlives its supervisor */
    job->has_sent_streams |= sends_streams;
    free_if_done(job);
}

/* A process that still waits ends when its link closes. */
void job_fail(struct job *job, enum failure_kind kind, const struct error *err)
{
    close_all(job);
    job->news.failure = (struct failure){ .kind = kind, .error = *err };
    job->news.has_failed = true;
    job->news.has_run = false;
    job->news.phase = JOB_EMPTY;
    job_tell(job);
}

struct job *job_new(uint64_t number)
{
    struct job *job = must_calloc(1, sizeof(*job));

    *job = (struct job){ .news = { .number = number,
                                   .report = { .memory_peak_bytes = -1, .tasks_peak = -1 } },
                         .link_fd = -1,
                         .streams = { -1, -1, -1 },
                         .fork_fds = { -1, -1 } };
    LIST_INSERT_HEAD(&jobs, job, link);
    meter_add_group(&job->group, number);
    return job;
}

int job_fork(struct job *job, int *cgroup_fd, struct error *err)
{
    int link[2] = { -1, -1 };

    if (closer_start(err) < 0)
        return -err->code;
    int r = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link);

    job->link_fd = link[0];
    job->fork_fds[0] = fd_take(cgroup_fd);
    job->fork_fds[1] = link[1];
    if (r < 0 || fcntl(link[0], F_SETFL, O_NONBLOCK) < 0)
        return error_system(err, errno, "order a process in the session");
    return 0;
}

static void pass_command(struct job *job)
{
    struct message *command = &job->command;
    size_t head = sizeof(job->order);
    int r = message_send(job->link_fd, MESSAGE_COMMAND, command->body + head, command->size - head,
                         command->fds, 3);
    struct error err;

    message_done(command);
    if (r < 0 && r != -EPIPE && r != -ECONNRESET && /* else it has failed, and may have said why */
        error_system(&err, -r, "pass the command on"))
        job_fail(job, FAILURE_REFUSED, &err);
}

void job_send_command(struct job *job, struct message *command)
{
    job->news.phase = JOB_STARTING;
    job->started_usec = now_usec();
    job->command = *command;
    command->body = NULL;
    if (job->fork_fds[1] < 0)
        pass_command(job);
}

/* These two return whether the resident has an order. */

static bool order_fork(const struct jail *jail, struct job *job)
{
    int r = message_send(jail->link_fd, RESIDENT_FORK, &job->news.number, sizeof(job->news.number),
                         job->fork_fds, ARRAY_LEN(job->fork_fds));
    struct error err;

    close_fork_fds(job);
    if (r < 0 && error_system(&err, -r, "order a process in the session"))
        job_fail(job, FAILURE_REFUSED, &err);
    else if (job->command.body)
        pass_command(job);
    return r == 0;
}

static bool order_drain(const struct jail *jail, struct job *job)
{
    int r = message_send(jail->link_fd, RESIDENT_DRAIN, NULL, 0, &job->streams[1], 2);

    close_streams(job);
    return r == 0;
}

static struct job *oldest_with_order(void)
{
    struct job *job, *oldest = NULL;

    LIST_FOREACH (job, &jobs, link)
        if (job->fork_fds[1] >= 0 ||
            (job->is_released && (job->streams[1] >= 0 || job->streams[2] >= 0)))
            oldest = job;
    return oldest;
}

void jobs_order_resident(const struct jail *jail, bool has_answered)
{
    static bool is_busy;

    if (has_answered && recv(jail->link_fd, NULL, 0, MSG_TRUNC) > 0)
        is_busy = false;
    for (struct job *job; !is_busy && (job = oldest_with_order());)
        is_busy = job->fork_fds[1] >= 0 ? order_fork(jail, job) : order_drain(jail, job);
}

static void start(struct job *job)
{
    fd_close(&job->link_fd);
    job->news.phase = JOB_RUNNING;
    job_tell(job);
}

/* Only our own code has held the other end: exec closes it. */
void job_hear(struct job *job)
{
    struct failure failure = { .kind = FAILURE_SETUP };
    int r = 0, faults = 0;

    /* After a fault, what is still unread may say that it runs. */
    while (r == 0 || r == -ENOMEM || r == -EIO) {
        AUTO_MESSAGE struct message said;
        r = message_receive_small(job->link_fd, &said);
        if (r == -EMFILE || ((r == -ENOMEM || r == -EIO) && ++faults > HEARING_FAULTS_MAX))
            _exit(1); /* its streams are lost, or it cannot be watched */
        if (r == 0 && said.type == MESSAGE_FAILED &&
            message_read(&said, &failure, sizeof(failure))) {
            job_fail(job, failure.kind, &failure.error);
            return;
        }
        job->news.has_terminal |= r == 0 && said.type == MESSAGE_TERMINAL;
        job->news.has_run |=
            said.type == MESSAGE_EXECUTING && message_read(&said, &job->pids, sizeof(job->pids));
        for (size_t i = 0; i < ARRAY_LEN(job->streams); i++)
            if (job->streams[i] < 0)
                job->streams[i] = fd_take(&said.fds[i]);
    }
    if (r == -EAGAIN)
        return;
    if (job->news.has_run)
        start(job);
    else if (error_set(&failure.error, EIO, "its process died before it had started"))
        job_fail(job, failure.kind, &failure.error);
}

/* After the shutdown its process can announce nothing more, and it starts no tool unannounced. */
void job_call_off(struct job *job)
{
    if (job->news.phase <= JOB_STARTING && shutdown(job->link_fd, SHUT_RD) == 0)
        job_hear(job);
}

/* A quick one can be reaped before its link is heard, and before the resident has closed its copy.
 */
struct job *job_of_main_process(pid_t pid)
{
    for (struct job *job = LIST_FIRST(&jobs), *next; job; job = next) {
        uint64_t number = job->news.number;
        next = LIST_NEXT(job, link);
        if (job->news.phase == JOB_STARTING) {
            job_hear(job);
            job = job_find(number);
        }
        if (job && job->pids.main == pid && job->news.phase == JOB_STARTING)
            start(job);
        if (job && job->pids.main == pid && job->news.phase == JOB_RUNNING)
            return job;
    }
    return NULL;
}

void job_forget_leader(pid_t pid)
{
    struct job *job;

    LIST_FOREACH (job, &jobs, link)
        if (job->pids.terminal_leader == pid)
            job->pids.terminal_leader = 0;
}

static FILE *open_pids(const struct job *job)
{
    AUTO_FREE char *path =
        must_printf("/sys/fs/cgroup/" JOB_CGROUP "/cgroup.procs", job->news.number);
    FILE *pids = fopen(path, "re");

    if (!pids && errno != ENOENT && errno != ENODEV)
        _exit(1); /* a session that cannot be watched does not go on */
    return pids;
}

bool jobs_are_in_doubt(void)
{
    return meter_is_on() && meter_roster()->is_in_doubt;
}

/* A zombie counts: it may have left a child that is not listed yet. */
static bool has_members(const struct job *job)
{
    const struct roster *roster = meter_roster();

    for (size_t i = 0; i < roster->count; i++)
        if (roster->members[i].job == job->news.number)
            return true;
    return roster->is_in_doubt;
}

static void visit_members(const struct job *job, void (*visit)(const char *pid, void *data),
                          void *data)
{
    const struct roster *roster = meter_roster();
    char pid[16];

    for (size_t i = 0; i < roster->count; i++) {
        if (roster->members[i].job != job->news.number || !roster->members[i].is_alive)
            continue;
        snprintf(pid, sizeof(pid), "%d", roster->members[i].pid);
        visit(pid, data);
    }
}

bool job_has_processes(const struct job *job)
{
    if (meter_is_on())
        return has_members(job);

    AUTO_FCLOSE FILE *pids = open_pids(job);
    char first;

    return pids && read(fileno(pids), &first, 1) == 1;
}

void job_visit_processes(const struct job *job, void (*visit)(const char *pid, void *data),
                         void *data)
{
    AUTO_FCLOSE FILE *pids = meter_is_on() ? NULL : open_pids(job);
    char pid[16];

    if (meter_is_on())
        visit_members(job, visit, data);
    while (pids && fgets(pid, sizeof(pid), pids)) {
        pid[strcspn(pid, "\n")] = '\0';
        visit(pid, data);
    }
}

static void signal_one(const char *text, void *number)
{
    pid_t pid = (pid_t)strtol(text, NULL, 10);

    if (pid > 1)
        kill(pid, *(int *)number);
}

void job_signal_all(const struct job *job, int number)
{
    job_visit_processes(job, signal_one, &number);
}

void job_release(struct job *job)
{
    if (job->news.phase == JOB_WAITING)
        job->news.phase = JOB_EMPTY;
    if (job->news.phase != JOB_EMPTY)
        closer_take(&job->streams[0], 1); /* the others are for the resident to drain */
    job->is_released = true;
    free_if_done(job);
}
