#include "worker/init/watchdog.h"

#include "worker/init/disk.h"
#include "worker/init/meter.h"
#include "worker/init/sample.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PAUSE_LEAST (2 * USEC_PER_MSEC)
#define PAUSE_BUSY (25 * USEC_PER_MSEC)
#define PAUSE_IDLE (1000 * USEC_PER_MSEC)
/* What a tool can fault in; the pause shrinks near the limit. */
#define FASTEST_BYTES_PER_USEC 4000

static DIR *open_proc(void)
{
    DIR *proc = opendir("/proc");

    if (!proc)
        _exit(1); /* a call that cannot be watched does not go on */
    return proc;
}

/* The next of the tool's processes, or NULL. */
static const char *next_process(const struct jail *jail, DIR *proc)
{
    for (const struct dirent *entry; (entry = readdir(proc));) {
        long pid = strtol(entry->d_name, NULL, 10);
        if (pid > 1 && pid != jail->stagehand)
            return entry->d_name;
    }
    return NULL;
}

static uint64_t take_sample(const struct jail *jail, bool exact, struct sample *sample)
{
    AUTO_CLOSEDIR DIR *proc = open_proc();

    *sample = (struct sample){ 0 };
    for (const char *pid; (pid = next_process(jail, proc));)
        sample_add_process(sample, dirfd(proc), pid, exact);
    return sample_bytes(sample, sample_stored_bytes());
}

static uint64_t count_written(const struct jail *jail)
{
    AUTO_CLOSEDIR DIR *proc = open_proc();
    uint64_t bytes = disk_written_by_reaped();

    for (const char *pid; (pid = next_process(jail, proc));)
        bytes += disk_written_by(dirfd(proc), pid);
    return bytes;
}

static struct disk_look look_at_disk(struct watchdog *watchdog)
{
    const struct jail *jail = watchdog->jail;
    struct disk_look found = disk_look(jail, disk_is_counted(jail) ? count_written(jail) : 0);

    watchdog->disk_pace.room_bytes = found.room_bytes;
    watchdog->report->over_disk |= found.is_over;
    watchdog->report->stage_full |= found.is_stage_full;
    watchdog->report->store_full |= found.is_store_full;
    return found;
}

/* Returns whether memory is over the limit. `gone` tasks were reaped just before. */
static bool look(struct watchdog *watchdog, int64_t gone)
{
    const struct jail_numbers *n = &watchdog->jail->spec.n;
    struct exit_report *report = watchdog->report;
    struct sample sample;
    uint64_t bytes = take_sample(watchdog->jail, false, &sample);

    if (n->watch_memory && sample.processes > 1 &&
        (int64_t)bytes > MIN(report->memory_peak_bytes, (int64_t)n->memory_bytes))
        bytes = take_sample(watchdog->jail, true, &sample);
    if (n->watch_memory)
        integral_set(&watchdog->memory, bytes, now_usec());
    watchdog->memory_pace.room_bytes = n->memory_bytes - MIN(n->memory_bytes, bytes);
    report->memory_peak_bytes = MAX(report->memory_peak_bytes, (int64_t)bytes);
    if (sample.tasks > 0)
        report->tasks_peak = MAX(report->tasks_peak, sample.tasks + gone);
    report->unwatchable |= watchdog->was_unwatchable && sample.unwatchable && gone == 0;
    watchdog->was_unwatchable = n->watch_memory && sample.unwatchable;
    report->over_tasks |= n->watch_tasks && watchdog->jail->callers_uid && gone == 0 &&
                          (uint64_t)sample.tasks > n->tasks;
    return n->watch_memory && bytes > n->memory_bytes;
}

void pace_start(struct pace *pace)
{
    pace->pause_usec = 2 * PAUSE_LEAST;
    pace->next_usec =
        MIN(pace->next_usec ? pace->next_usec : UINT64_MAX, now_usec() + pace->pause_usec);
}

int pace_wait_msec(const struct pace *pace)
{
    uint64_t now = now_usec();

    if (pace->next_usec == 0)
        return -1;
    return (int)howmany(MAX(pace->next_usec, now) - now, USEC_PER_MSEC);
}

struct pace pace_earlier(struct pace a, struct pace b)
{
    return b.next_usec == 0 || (a.next_usec != 0 && a.next_usec < b.next_usec) ? a : b;
}

uint64_t pace_rest_until(uint64_t begin_usec)
{
    return begin_usec + 20 * (now_usec() - begin_usec);
}

int64_t watchdog_cpu_usec(void)
{
    char text[KIB];

    if (meter_is_on())
        return meter_cpu_usec();
    file_read(AT_FDCWD, "/sys/fs/cgroup/cpu.stat", text, sizeof(text));
    return keyed_number(text, "usage_usec");
}

void pace_check(struct pace *pace, bool (*take_look)(void *data), void *data)
{
    uint64_t begin = now_usec();

    if (pace->next_usec == 0 || begin < pace->next_usec)
        return;
    int64_t cpu_usec = watchdog_cpu_usec();
    bool idle = cpu_usec >= 0 && cpu_usec == pace->cpu_usec && !pace->is_in_doubt;
    pace->cpu_usec = cpu_usec;
    if (!idle || cpu_usec == 0 || meter_is_on()) /* the meter does not see all work */
        pace->is_in_doubt = take_look(data);

    uint64_t end = now_usec();
    uint64_t pause = MIN(2 * pace->pause_usec, idle ? PAUSE_IDLE : PAUSE_BUSY);
    pause =
        MAX(pause, MIN(20 * (end - begin), PAUSE_IDLE)); /* spend at most a twentieth of a core */
    pace->pause_usec =
        MAX(MIN(pause, pace->room_bytes / FASTEST_BYTES_PER_USEC + (idle ? PAUSE_BUSY : 0)),
            PAUSE_LEAST);
    pace->next_usec = end + pace->pause_usec;
}

void watchdog_init(struct watchdog *watchdog, const struct jail *jail, struct exit_report *report)
{
    *watchdog = (struct watchdog){ .jail = jail, .report = report };
    if (jail->spec.n.watch_memory || jail->spec.n.watch_tasks)
        pace_start(&watchdog->memory_pace);
    if (disk_is_watched(jail))
        pace_start(&watchdog->disk_pace);
    watchdog->pace = pace_earlier(watchdog->memory_pace, watchdog->disk_pace);
    watchdog->began_on_full_stage = disk_stage_is_full(jail);
    report->memory_peak_bytes = report->tasks_peak = -1;
}

/* Twice in a row: for a moment, a vfork child shows all of its parent's memory. */
static bool judge(void *data)
{
    struct watchdog *watchdog = data;
    bool over = look(watchdog, 0);

    watchdog->report->over_memory |= over && watchdog->was_over;
    watchdog->was_over = over;
    return over || watchdog->was_unwatchable;
}

static bool judge_disk(void *data)
{
    look_at_disk(data);
    return false;
}

bool watchdog_check(struct watchdog *watchdog)
{
    const struct exit_report *report = watchdog->report;

    pace_check(&watchdog->memory_pace, judge, watchdog);
    pace_check(&watchdog->disk_pace, judge_disk, watchdog);
    watchdog->pace = pace_earlier(watchdog->memory_pace, watchdog->disk_pace);
    return !report->over_memory && !report->over_tasks && !report->unwatchable &&
           !report->over_disk && !report->store_full;
}

void watchdog_finish(struct watchdog *watchdog, bool alone)
{
    const struct jail *jail = watchdog->jail;
    struct exit_report *report = watchdog->report;
    char text[128];

    if (disk_is_watched(jail))
        disk_note_exit(jail, look_at_disk(watchdog), watchdog->began_on_full_stage, report);
    if (watchdog->memory_pace.next_usec == 0)
        return;
    if (!alone)
        look(watchdog, 1);
    uint64_t stored = sample_stored_bytes();
    report->over_memory |= jail->spec.n.watch_memory && stored > jail->spec.n.memory_bytes;
    report->memory_peak_bytes = MAX(report->memory_peak_bytes, (int64_t)stored);

    /* The last field is the namespace's newest pid. */
    if (report->tasks_peak < 1 && file_read(jail->proc_fd, "loadavg", text, sizeof(text)) > 0) {
        const char *newest = strrchr(text, ' ');
        report->tasks_peak = newest && strtol(newest, NULL, 10) == jail->tool ? 1 : -1;
    }
}
