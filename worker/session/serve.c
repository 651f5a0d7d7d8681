/* Pid 1 passes the server's orders on, reaps, and tells what has become of each job. The server
 * keeps the time and the counts. The session ends when its resident does, which is how the server
 * closes it. */
#include "worker/session/serve.h"

#include "worker/init/broadcast.h"
#include "worker/init/supervise.h"
#include "worker/init/watchdog.h"
#include "worker/session/closer.h"
#include "worker/session/jobs.h"
#include "worker/session/memory_use.h"
#include "worker/session/reguard.h"
#include "worker/session/staging.h"
#include "worker/session/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define REAPS_A_TURN 64

enum {
    ON_GUARDS,
    ON_CHILD = CHANGES_EVENTS,
    ON_ORDER,
    ON_RESIDENT,
    ON_KEEPER,
    ON_STAGE,
    ON_FIRST_JOB
};

struct session {
    struct jail *jail;
    struct exit_report report;
    struct reguard reguard;
    struct session_watch watch;
    struct staging staging;
    bool has_more_to_reap, has_reaped_orphan;
    uint64_t next_sweep_usec;
};

static bool has_job_up_to(enum job_phase phase)
{
    const struct job *job;

    LIST_FOREACH (job, &jobs, link)
        if (job->news.phase > JOB_WAITING && job->news.phase <= phase)
            break;
    return job != NULL;
}

static bool has_writers(void)
{
    const struct job *job;

    LIST_FOREACH (job, &jobs, link)
        if (job->news.phase > JOB_WAITING && job->news.phase < JOB_EMPTY && job_has_processes(job))
            break;
    return job != NULL;
}

static int check_guards(struct session *session, bool is_boundary, struct error *err)
{
    struct occasion occasion = { .is_boundary = is_boundary,
                                 .has_command = has_job_up_to(JOB_RUNNING),
                                 .has_processes = has_job_up_to(JOB_EXITED),
                                 .has_writers = has_writers };
    int r = reguard_check(&session->reguard, occasion, err);

    if (session->reguard.is_over)
        return error_set(err, EIO, "the session is ending");
    session->report.unhidden = r < 0 && r != -EAGAIN && r != -EINVAL;
    session->reguard.is_over = session->report.unhidden;
    return r;
}

static void start_job(struct session *session, struct job *job, struct message *command)
{
    bool has_pipes = job->order.has_owners_pipes && !message_has_fds(command, 0);
    struct error err;

    if (check_guards(session, true, &err) < 0 ||
        (has_pipes && keeper_ask(session->jail, KEEPER_SHARE_PIPES, command->fds, 3, &err) < 0)) {
        job_fail(job, FAILURE_REFUSED, &err);
        return;
    }
    watch_note_start(&session->watch);
    job_send_command(job, command);
}

static void fork_job(struct session *session, uint64_t number, int *cgroup_fd)
{
    struct job *job = job_new(number);
    struct error err;

    if (staging_return(&session->staging, &err) < 0 || job_fork(job, cgroup_fd, &err) < 0)
        job_fail(job, FAILURE_REFUSED, &err);
}

/* No process may keep the old overlay, in which it would write to a checkpoint. */
static void leave_stage(struct session *session)
{
    if (!LIST_EMPTY(&jobs))
        return;
    reguard_forget_covered(&session->reguard);
    staging_leave(&session->staging);
}

static void recall(uint64_t mark)
{
    meter_tell(true);
    message_send(WORKER_CONTROL_FD, JOB_RECALL_BEGUN, &mark, sizeof(mark), NULL, 0);
    memory_use_recall();
    for (struct job *job = LIST_FIRST(&jobs), *next; job; job = next) {
        next = LIST_NEXT(job, link);
        job->has_sent_streams = false;
        job_tell(job);
    }
    message_send(WORKER_CONTROL_FD, JOB_RECALL_ENDED, NULL, 0, NULL, 0);
}

static void obey(struct session *session)
{
    AUTO_MESSAGE struct message message;
    struct job_order order;
    int r = message_receive(WORKER_CONTROL_FD, &message);

    if (r == 0 && meter_obey(&message))
        return;
    if (r < 0 || message.size < sizeof(order))
        _exit(1); /* no job outlives its supervisor */
    memcpy(&order, message.body, sizeof(order));
    struct job *job = job_find(order.number);
    enum job_phase phase = job ? job->news.phase : JOB_EMPTY;

    if (message.type == JOB_RECALL) {
        recall(order.number);
    } else if (message.type == JOB_FORK && !job) {
        fork_job(session, order.number, &message.fds[0]);
    } else if (message.type == JOB_LEAVE_STAGE) {
        leave_stage(session);
    } else if (message.type == JOB_COMMAND && phase == JOB_WAITING) {
        job->order = order;
        start_job(session, job, &message);
    } else if (message.type == JOB_SIGNAL && phase == JOB_RUNNING) {
        kill(-job->pids.main, order.signal);
    } else if (message.type == JOB_TERMINATE && phase != JOB_EMPTY) {
        job->news.report.terminated |= phase <= JOB_RUNNING;
        job_signal_all(job, SIGTERM);
        job_signal_all(job, SIGCONT);
        job_call_off(job);
    } else if (message.type == JOB_END_INPUT && job) {
        closer_take(&job->streams[0], 1);
    } else if (message.type == JOB_RELEASE && job) {
        job_release(job);
    }
}

static void note_exit(struct session *session, struct job *job, int status,
                      const struct rusage *usage)
{
    struct exit_report *report = &job->news.report;
    struct error ignored;

    report->wait_status = status;
    report->wall_usec = (int64_t)(now_usec() - job->started_usec);
    report->resident_peak_bytes = usage->ru_maxrss * (int64_t)KIB;
    watch_note_exit(&session->watch, job);
    check_guards(session, true, &ignored);
    if (!job->order.is_errand) {
        reguard_take_lapses(&session->reguard, report);
        staging_count(&session->staging, job);
    }
    job->news.phase = job_has_processes(job) ? JOB_EXITED : JOB_EMPTY;
    session->has_reaped_orphan |= jobs_are_in_doubt();
    job_tell(job);
}

static void reap(struct session *session, int options)
{
    struct rusage usage;
    int status, count = 0;

    for (pid_t pid; count < REAPS_A_TURN && (pid = reap_one(options, &status, &usage)) > 0;
         count++) {
        struct job *job = job_of_main_process(pid);
        session->has_reaped_orphan |= !job;
        job_forget_leader(pid);
        if (job)
            note_exit(session, job, status, &usage);
    }
    session->has_more_to_reap = count == REAPS_A_TURN;
}

/* The last process of a job's tree has no parent left there, so it is reaped here. A tool can make
 * orphans at will, so this gets at most a twentieth of a core. */
static void sweep(struct session *session)
{
    uint64_t begin = now_usec();
    struct error ignored;

    session->has_reaped_orphan = false;
    for (struct job *job = LIST_FIRST(&jobs), *next; job; job = next) {
        next = LIST_NEXT(job, link);
        if (job->news.phase == JOB_EXITED && !job_has_processes(job)) {
            check_guards(session, !has_job_up_to(JOB_RUNNING),
                         &ignored); /* while it still counts as running */
            job->news.phase = JOB_EMPTY;
            job_tell(job);
        }
    }
    session->has_reaped_orphan |= jobs_are_in_doubt();
    meter_tell(false);
    session->next_sweep_usec = pace_rest_until(begin);
}

/* A time of 0 is never. */
static int wait_msec(const struct session *session, uint64_t guards_usec)
{
    const uint64_t times[] = { guards_usec,
                               session->watch.pace.next_usec,
                               meter_due_usec(),
                               memory_use_next_usec(),
                               session->has_more_to_reap,
                               session->has_reaped_orphan ? session->next_sweep_usec : 0 };
    uint64_t first = UINT64_MAX;

    for (size_t i = 0; i < ARRAY_LEN(times); i++)
        first = times[i] ? MIN(first, times[i]) : first;
    return pace_wait_msec(&(struct pace){ .next_usec = first == UINT64_MAX ? 0 : first });
}

/* Returns false once the session has to end. */
static bool take_turn(struct session *session)
{
    static struct pollfd events[ON_FIRST_JOB + JOBS_MAX];
    static struct job *polled[ARRAY_LEN(events)];
    const struct jail *jail = session->jail;
    struct signalfd_siginfo info;
    size_t count = ON_FIRST_JOB;
    struct error ignored;
    struct job *job;

    events[ON_CHILD] = (struct pollfd){ .fd = jail->signal_fd, .events = POLLIN };
    events[ON_ORDER] = (struct pollfd){ .fd = WORKER_CONTROL_FD, .events = POLLIN };
    events[ON_RESIDENT] = (struct pollfd){ .fd = jail->link_fd, .events = POLLIN };
    events[ON_KEEPER] = (struct pollfd){ .fd = jail->keeper_fd };
    events[ON_STAGE] =
        (struct pollfd){ .fd = staging_wait_fd(&session->staging), .events = POLLIN };
    LIST_FOREACH (job, &jobs, link)
        if (job->news.phase <= JOB_STARTING && count < ARRAY_LEN(events)) {
            polled[count] = job;
            events[count++] = (struct pollfd){ .fd = job->link_fd };
        }
    uint64_t guards_usec = changes_prepare_poll(&session->reguard.changes, events + ON_GUARDS);
    if (poll(events, count, wait_msec(session, guards_usec)) < 0 && errno != EINTR)
        _exit(1);

    meter_take_turn();
    changes_note(&session->reguard.changes, events + ON_GUARDS);
    check_guards(session, false, &ignored);
    for (size_t i = ON_FIRST_JOB; i < count; i++)
        if (events[i].revents)
            job_hear(polled[i]);
    if ((events[ON_CHILD].revents && read(jail->signal_fd, &info, sizeof(info)) > 0) ||
        session->has_more_to_reap)
        reap(session, WNOHANG);
    if (session->has_reaped_orphan && now_usec() >= session->next_sweep_usec)
        sweep(session);
    if (events[ON_STAGE].revents)
        staging_hear(&session->staging);
    if (events[ON_ORDER].revents)
        obey(session);
    jobs_order_resident(jail, events[ON_RESIDENT].revents);
    watch_check(&session->watch);
    memory_use_check(jail);
    return !(events[ON_RESIDENT].revents & ~POLLIN) && !events[ON_KEEPER].revents &&
           !session->report.unhidden && !session->report.over_memory && !meter_has_killed_all();
}

int serve_session(struct jail *jail, struct error *err)
{
    static struct session session;
    struct error ignored;
    struct job *job;

    session.staging.jail = session.jail = jail;
    session.report = (struct exit_report){ .resident_peak_bytes = -1,
                                           .memory_peak_bytes = -1,
                                           .tasks_peak = -1 };
    session.watch = (struct session_watch){ .jail = jail, .report = &session.report };
    if (fcntl(jail->link_fd, F_SETFL, O_NONBLOCK) < 0) /* the resident can be frozen */
        return error_system(err, errno, "set the resident's link up");
    if (reguard_init(&session.reguard, jail, err) < 0)
        return -err->code;
    if (message_send(WORKER_CONTROL_FD, MESSAGE_OPENED, NULL, 0, NULL, 0) < 0)
        return 0;
    meter_start(jail);
    meter_tell(true);
    while (take_turn(&session))
        ;

    check_guards(&session, true, &ignored); /* the last, while there is a keeper */
    session.reguard.is_over = true;
    LIST_FOREACH (job, &jobs, link) {
        job->news.report.unhidden = session.report.unhidden;
        job->news.report.lost_session = job->news.phase <= JOB_RUNNING;
    }
    broadcast(jail, SIGKILL);
    do
        reap(&session, 0);
    while (session.has_more_to_reap);
    sweep(&session);
    memory_use_end();
    reguard_take_lapses(&session.reguard, &session.report);
    reguard_forget_covered(&session.reguard);
    staging_end(&session.staging, &session.report.stage);
    report_end(&session.report, NULL);
    return 0;
}
