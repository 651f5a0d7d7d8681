#include "worker/init/meter.h"

#include "worker/init/watchdog.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define GENERATIONS_IN_ORDER 8
#define RETRY_USEC (100 * USEC_PER_MSEC)

static struct {
    const struct jail *jail; /* NULL while it is off */
    struct roster roster;
    bool is_outdated;
    uint64_t due_usec, rested_usec;

    struct meter_group rest; /* for the processes of no job; its reading is that of the whole */
    LIST_HEAD(, meter_group) groups;
    struct cpu_time used;

    bool is_paused, is_frozen;
    unsigned looks_in_pause;
    bool has_acted; /* in this look, on a process that may have forked just before */
} meter;

bool meter_is_on(void)
{
    return meter.jail != NULL;
}

bool meter_has_killed_all(void)
{
    return meter.rest.is_killed;
}

void meter_add_group(struct meter_group *group, uint64_t job)
{
    *group = (struct meter_group){ .job = job, .is_untold = true };
    LIST_INSERT_HEAD(&meter.groups, group, link);
}

static void settle(struct meter_group *group)
{
    struct cpu_time added = ledger_settle(&group->ledger);

    cpu_time_add(&meter.used, added);
    if (added.user_usec + added.system_usec > 0)
        group->is_untold = meter.rest.is_untold = true;
}

/* What the ledger still holds goes on in that of the rest, as do the job's processes. */
void meter_remove_group(struct meter_group *group)
{
    cpu_time_add(&meter.rest.ledger.handed, group->ledger.handed);
    LIST_REMOVE(group, link);
}

static struct meter_group *find_group(uint64_t job)
{
    struct meter_group *group;

    LIST_FOREACH (group, &meter.groups, link)
        if (group->job == job)
            break;
    return group;
}

static struct ledger *ledger_of(uint64_t job)
{
    struct meter_group *group = find_group(job);

    return group ? &group->ledger : &meter.rest.ledger;
}

static bool is_stopped(const struct member *member)
{
    return member->state == 'T' || member->state == 't';
}

/* Parents go first, or a shell would take its child's stop for a Ctrl-Z. One that sleeps in the
 * kernel with the signal pending is as good as stopped. */
static void hold(struct member *member)
{
    const struct member *parent = roster_find(&meter.roster, member->parent);

    if (is_stopped(member))
        return;
    meter.has_acted |= !member->is_held || member->state == 'R';
    if (parent && !is_stopped(parent) && meter.looks_in_pause < GENERATIONS_IN_ORDER)
        return;
    kill(member->pid, SIGSTOP);
    member->is_held = true;
}

/* Children go first. One that was stopped before the pause stays so. */
static void let_go(void)
{
    for (size_t i = meter.roster.count; i-- > 0;) {
        struct member *member = &meter.roster.members[i];
        if (member->is_held)
            kill(member->pid, SIGCONT);
        member->is_held = false;
    }
}

static void on_seen(struct member *member, const struct member *before)
{
    const struct meter_group *group = find_group(member->job);

    ledger_note_seen(ledger_of(member->job), member, before);
    if (!member->is_alive)
        return;
    if (!group || group->is_killed || meter.rest.is_killed) {
        kill(member->pid, SIGKILL);
        meter.has_acted |= before->pid == 0;
    } else if (meter.is_paused && member->job != WHOLE_JAIL) {
        hold(member);
    }
}

static void on_gone(const struct member *member)
{
    ledger_note_gone(ledger_of(member->job), member);
}

void meter_start(const struct jail *jail)
{
    if (jail->has_cgroup)
        return;
    meter.jail = jail;
    meter.roster = (struct roster){ .seen = on_seen, .gone = on_gone };
    meter.is_outdated = true;
    meter_add_group(&meter.rest, WHOLE_JAIL);
}

static void look(void)
{
    uint64_t begin = now_usec();
    struct meter_group *group;

    meter.has_acted = meter.is_outdated = false;
    roster_update(&meter.roster, meter.jail);
    LIST_FOREACH (group, &meter.groups, link)
        settle(group);

    bool is_pausing = meter.is_paused && !meter.is_frozen;
    bool is_settled = !meter.has_acted && !meter.roster.is_in_doubt;
    meter.looks_in_pause += is_pausing;
    if (is_pausing && is_settled)
        meter.is_frozen = meter.rest.is_untold = true;
    meter.rested_usec = pace_rest_until(begin);
    if (meter.has_acted || (is_pausing && !is_settled))
        meter.due_usec = is_pausing ? now_usec() + USEC_PER_MSEC : meter.rested_usec;
}

const struct roster *meter_roster(void)
{
    if (meter.is_outdated)
        look();
    return &meter.roster;
}

static void send_readings(bool all)
{
    struct meter_group *group;
    struct pack readings = { 0 };

    LIST_FOREACH (group, &meter.groups, link) {
        struct reading reading = { .job = group->job,
                                   .used = group == &meter.rest ? meter.used : group->ledger.used,
                                   .is_frozen = meter.is_frozen };
        if (all || group->is_untold)
            pack_bytes(&readings, &reading, sizeof(reading));
        group->is_untold = false;
    }
    if (readings.size > 0)
        message_send(WORKER_CONTROL_FD, METER_READINGS, readings.data, readings.size, NULL, 0);
    free(readings.data);
}

void meter_tell(bool all)
{
    if (!meter_is_on())
        return;
    meter_roster();
    send_readings(all);
}

/* The watchdog must go on while no server reads. */
static void tell_if_heard(void)
{
    if (poll(&(struct pollfd){ .fd = WORKER_CONTROL_FD, .events = POLLOUT }, 1, 0) > 0)
        send_readings(false);
    else if (meter.due_usec == 0)
        meter.due_usec = now_usec() + RETRY_USEC;
}

int64_t meter_cpu_usec(void)
{
    look();
    tell_if_heard();
    return meter.used.user_usec + meter.used.system_usec;
}

uint64_t meter_due_usec(void)
{
    return meter.due_usec;
}

void meter_take_turn(void)
{
    meter.is_outdated = true;
    if (meter.due_usec == 0 || now_usec() < meter.due_usec)
        return;
    meter.due_usec = 0;
    meter_cpu_usec();
}

bool meter_obey(const struct message *order)
{
    uint64_t job;

    if (!meter_is_on() || order->type < METER_KILL || order->type > METER_THAW ||
        !message_read(order, &job, sizeof(job)))
        return false;
    struct meter_group *group = find_group(job);
    if (!group)
        return true;
    if (order->type == METER_READ) {
        group->is_untold = true;
        meter.due_usec = MAX(meter.rested_usec, now_usec());
        return true;
    }
    if (order->type == METER_KILL) {
        group->is_killed = true;
    } else {
        meter.is_paused = order->type == METER_FREEZE;
        meter.is_frozen = false;
        meter.looks_in_pause = 0;
    }
    if (order->type == METER_THAW)
        let_go();
    meter_cpu_usec();
    return true;
}

static int64_t usec_of(struct timeval time)
{
    return time.tv_sec * (int64_t)USEC_PER_SEC + time.tv_usec;
}

/* A child's tag goes with it, so that is read before it is reaped. */
pid_t meter_wait(int options, int *ret_status, struct rusage *ret_usage)
{
    siginfo_t child = { 0 };

    if (!meter_is_on())
        return wait4(-1, ret_status, options, ret_usage);
    if (waitid(P_ALL, 0, &child, options | WEXITED | WNOWAIT) < 0)
        return -1;
    if (child.si_pid == 0)
        return 0;

    int64_t job = roster_job_of(meter.jail, child.si_pid);
    pid_t pid = wait4(child.si_pid, ret_status, options, ret_usage);
    if (pid > 0 && !WIFSTOPPED(*ret_status))
        ledger_note_reaped(
            ledger_of((uint64_t)job),
            (struct cpu_time){ usec_of(ret_usage->ru_utime), usec_of(ret_usage->ru_stime) });
    meter.is_outdated = true;
    return pid;
}
