#include "worker/init/supervise.h"

#include "proto/platform.h"
#include "worker/init/broadcast.h"
#include "worker/init/charge.h"
#include "worker/init/guards.h"
#include "worker/init/leftovers.h"
#include "worker/init/meter.h"
#include "worker/init/watchdog.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define TELL_GAP_USEC (100 * USEC_PER_MSEC)

static void obey(struct jail *jail, struct exit_report *report)
{
    AUTO_MESSAGE struct message order;
    int number;

    if (message_receive(WORKER_CONTROL_FD, &order) < 0)
        _exit(1); /* no tool outlives its supervisor */
    meter_obey(&order);
    if (order.type == MESSAGE_SIGNAL && message_read(&order, &number, sizeof(number)))
        kill(-jail->tool, number);
    if (order.type == MESSAGE_TERMINATE) {
        report->terminated = true;
        broadcast(jail, SIGTERM);
        broadcast(jail, SIGCONT);
    }
}

pid_t reap_one(int options, int *ret_status, struct rusage *ret_usage)
{
    struct rusage unused;
    pid_t pid;

    /* No wait here has __WALL: only the stagehand is a child that would need it.
     * PTRACE_TRACEME made pid 1 the tracer of one that has stopped. */
    while ((pid = meter_wait(options, ret_status, ret_usage ? ret_usage : &unused)) > 0 &&
           WIFSTOPPED(*ret_status))
        ptrace(PTRACE_DETACH, pid, 0,
               WSTOPSIG(*ret_status) == SIGTRAP ? 0L : (long)WSTOPSIG(*ret_status));
    return pid;
}

bool stagehand_ask(const struct jail *jail, enum stagehand_request request)
{
    if (jail->stagehand_fd >= 0 &&
        platform.is_rootless) /* before Landlock ABI 6 a tool can stop it */
        kill(jail->stagehand, SIGCONT);
    return jail->stagehand_fd >= 0 &&
           message_send(jail->stagehand_fd, request, NULL, 0, NULL, 0) == 0;
}

void stagehand_hear_counts(const struct jail *jail, struct stage_counts *counts)
{
    AUTO_MESSAGE struct message answer;

    if (message_receive_small(jail->stagehand_fd, &answer) < 0 ||
        !message_read(&answer, counts, sizeof(*counts)))
        *counts = (struct stage_counts){ .state = COUNT_NONE };
}

void report_end(const struct exit_report *report, const struct jail *with_survey)
{
    int fds[] = { with_survey ? with_survey->survey_fd : -1,
                  with_survey ? with_survey->watch_fd : -1 };

    meter_tell(false);
    if (message_send(WORKER_CONTROL_FD, MESSAGE_ENDED, report, sizeof(*report), fds, 2) == 0)
        poll(&(struct pollfd){ .fd = WORKER_CONTROL_FD }, 1, -1);
}

/* Returns whether the tool's main process has ended. */
static bool reap(struct jail *jail, struct exit_report *report)
{
    struct signalfd_siginfo info;
    int status;

    if (read(jail->signal_fd, &info, sizeof(info)) < 0)
        return false;
    for (pid_t pid; (pid = reap_one(WNOHANG, &status, NULL)) > 0;) {
        if (pid == jail->tool) {
            report->wait_status = status;
            return true;
        }
    }
    return false;
}

static void sample_charge(struct pace *pace, struct integral *memory)
{
    uint64_t bytes = charge_read(".");

    charge_plan_next(pace, memory->bytes, bytes);
    integral_set(memory, bytes, now_usec());
}

/* If pid 1 is killed, the server goes by what it heard last. */
static void tell_drift(const struct integral *memory, struct integral *told)
{
    uint64_t now = now_usec();

    if (now < told->since_usec + TELL_GAP_USEC || !charge_has_drifted(told, memory, now) ||
        !charge_can_tell())
        return;
    *told = *memory;
    charge_tell(&(struct memory_news){ .whole = *told });
}

/* A call that has ended before the first sample has nothing to tell. */
static void tell_memory(struct integral *memory)
{
    integral_set(memory, 0, now_usec());
    if (memory->byte_seconds > 0)
        charge_tell(&(struct memory_news){ .whole = *memory });
}

void supervise(struct jail *jail)
{
    struct pollfd events[] = { { .fd = jail->signal_fd, .events = POLLIN },
                               { .fd = WORKER_CONTROL_FD, .events = POLLIN },
                               { .fd = jail->hidden_watch_fd, .events = POLLPRI } };
    struct exit_report report = { 0 };
    struct watchdog watchdog;
    struct pace charge_pace = { 0 };
    struct integral told = { .since_usec = now_usec() };
    struct rusage usage = { 0 };
    int status;

    meter_start(jail);
    watchdog_init(&watchdog, jail, &report);
    if (!jail->spec.n.watch_memory)
        pace_start(&charge_pace);
    for (;;) {
        struct pace pace =
            pace_earlier(watchdog.pace, (struct pace){ .next_usec = meter_due_usec() });
        pace = pace_earlier(pace, charge_pace);
        if (poll(events, ARRAY_LEN(events), pace_wait_msec(&pace)) < 0 && errno != EINTR)
            _exit(1);
        meter_take_turn();
        if (events[2].revents && !guards_still_hidden(jail)) /* first: poll reports it only once */
            report.unhidden = true;
        if (events[0].revents && reap(jail, &report))
            break;
        if (events[1].revents)
            obey(jail, &report);
        if (charge_is_due(&charge_pace))
            sample_charge(&charge_pace, &watchdog.memory);
        if (!watchdog_check(&watchdog) || report.unhidden || meter_has_killed_all())
            broadcast(jail, SIGKILL);
        tell_drift(&watchdog.memory, &told);
    }

    bool alone = reap_one(WNOHANG, &status, NULL) < 0;
    report.ended_others = !alone && !report.terminated && WIFEXITED(report.wait_status) &&
                          leftovers_were_meant_to_stay(&watchdog);
    report.wall_usec = (int64_t)(now_usec() - jail->started_usec);
    tell_memory(&watchdog.memory);
    watchdog_finish(&watchdog, alone);
    if (!alone)
        broadcast(jail, SIGKILL);
    while (!alone && (reap_one(0, &status, NULL) > 0 || errno == EINTR))
        ;
    report.resident_peak_bytes =
        getrusage(RUSAGE_CHILDREN, &usage) < 0 ? -1 : usage.ru_maxrss * (int64_t)KIB;
    bool survey_holds = guards_take_last_look(jail, &report);
    if (stagehand_ask(jail, HAND_END))
        stagehand_hear_counts(jail, &report.stage);
    report_end(&report, survey_holds ? jail : NULL);
}
