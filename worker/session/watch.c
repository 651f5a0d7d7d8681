#include "worker/session/watch.h"

#include "worker/init/disk.h"
#include "worker/init/sample.h"
#include "worker/session/jobs.h"
#include "worker/session/memory_use.h"

#include <signal.h>
#include <stdlib.h>

/* Some file systems count a removal or a new access time as bytes written. */
#define INCIDENTAL_BYTES (512 * KIB)

struct visit {
    struct sample sample;
    int proc_fd;
    bool exact;
    pid_t terminal_leader;
};

static void add_process(const char *pid, void *data)
{
    struct visit *visit = data;

    if (strtol(pid, NULL, 10) != visit->terminal_leader)
        sample_add_process(&visit->sample, visit->proc_fd, pid, visit->exact);
}

/* An errand is our own code, like a terminal's leader: it takes little, and cannot be looked into.
 */
static bool is_watched(const struct job *job)
{
    return job_is_alive(job) && job->news.phase >= JOB_RUNNING && !job->order.is_errand;
}

static void measure(const struct jail *jail, struct job *job, bool exact, struct sample *sum)
{
    struct visit visit = { .proc_fd = jail->proc_fd,
                           .exact = exact,
                           .terminal_leader = job->pids.terminal_leader };
    struct exit_report *report = &job->news.report;

    job_visit_processes(job, add_process, &visit);
    job->memory_bytes = sample_bytes(&visit.sample, 0);
    job->tasks = (uint64_t)visit.sample.tasks;
    report->tasks_peak = MAX(report->tasks_peak, visit.sample.tasks);
    sum->private_bytes += visit.sample.private_bytes;
    sum->mapped_shared_bytes += visit.sample.mapped_shared_bytes;
    sum->memfd_bytes += visit.sample.memfd_bytes;
    sum->processes += visit.sample.processes;
    sum->tasks += visit.sample.tasks;
    sum->unwatchable = visit.sample.unwatchable;
}

/* The server ends the rest of its tree, which may fork faster than this can follow. */
static void end_job(struct job *job, uint32_t *finding)
{
    bool is_news = !*finding;

    *finding = true;
    job_signal_all(job, SIGKILL);
    if (is_news)
        job_tell(job);
}

/* Returns whether it needs a second look: see the watchdog of a single call. */
static bool judge_job(struct session_watch *watch, struct job *job, bool is_unwatchable)
{
    const struct jail_numbers *n = &watch->jail->spec.n;
    struct exit_report *report = &job->news.report;
    uint64_t limit = job->order.memory_bytes;
    bool is_over = n->watch_memory && job->memory_bytes > limit;

    is_unwatchable &= n->watch_memory;
    report->memory_peak_bytes = MAX(report->memory_peak_bytes, (int64_t)job->memory_bytes);
    watch->memory_pace.room_bytes =
        MIN(watch->memory_pace.room_bytes, limit - MIN(limit, job->memory_bytes));
    if (is_over && job->was_over)
        end_job(job, &report->over_memory);
    else if (is_unwatchable && job->was_unwatchable)
        end_job(job, &report->unwatchable);
    else if (n->watch_tasks && job->tasks > job->order.tasks)
        end_job(job, &report->over_tasks);
    job->was_over = is_over;
    job->was_unwatchable = is_unwatchable;
    return is_over || is_unwatchable;
}

static bool look(void *data)
{
    struct session_watch *watch = data;
    const struct jail_numbers *n = &watch->jail->spec.n;
    struct job *job, *largest = NULL, *busiest = NULL;
    struct sample sum = { 0 };
    bool is_in_doubt = false;

    watch->memory_pace.room_bytes = n->memory_bytes;
    LIST_FOREACH (job, &jobs, link) {
        if (!is_watched(job))
            continue;
        struct sample before = sum;
        measure(watch->jail, job, watch->was_over, &sum);
        if (n->watch_memory && !watch->was_over && sum.processes > before.processes + 1 &&
            (int64_t)job->memory_bytes > job->news.report.memory_peak_bytes) {
            sum = before;
            measure(watch->jail, job, true, &sum);
        }
        is_in_doubt |= judge_job(watch, job, sum.unwatchable);
        largest = !largest || job->memory_bytes > largest->memory_bytes ? job : largest;
        busiest = !busiest || job->tasks > busiest->tasks ? job : busiest;
    }

    uint64_t bytes = sample_bytes(&sum, sample_stored_bytes());
    bool is_over = n->watch_memory && bytes > n->memory_bytes;
    if (n->watch_memory)
        memory_use_note_sample(bytes);
    watch->report->memory_peak_bytes =
        MAX(watch->report->memory_peak_bytes, is_over && !watch->was_over ? 0 : (int64_t)bytes);
    watch->report->tasks_peak = MAX(watch->report->tasks_peak, sum.tasks);
    watch->memory_pace.room_bytes =
        MIN(watch->memory_pace.room_bytes, n->memory_bytes - MIN(n->memory_bytes, bytes));
    if (largest && is_over && watch->was_over) {
        largest->news.report.over_session = true;
        end_job(largest, &largest->news.report.over_memory);
        is_over = false; /* it needs a moment to die, and no other must pay for that */
    }
    if (busiest && n->watch_tasks && (uint64_t)sum.tasks > n->tasks)
        end_job(busiest, &busiest->news.report.over_tasks);
    watch->was_over = is_over;
    return is_in_doubt || is_over;
}

struct count {
    int proc_fd;
    uint64_t bytes;
};

static void add_written(const char *pid, void *data)
{
    struct count *count = data;

    count->bytes += disk_written_by(count->proc_fd, pid);
}

static uint64_t count_written(const struct jail *jail)
{
    uint64_t bytes = disk_written_by_reaped();
    struct job *job;

    LIST_FOREACH (job, &jobs, link) {
        struct count count = { .proc_fd = jail->proc_fd };
        if (is_watched(job))
            job_visit_processes(job, add_written, &count);
        job->written_bytes = job->main_written_bytes + count.bytes;
        bytes += count.bytes;
    }
    return bytes;
}

static struct disk_look look_at_disk(struct session_watch *watch)
{
    const struct jail *jail = watch->jail;
    struct disk_look found = disk_look(jail, disk_is_counted(jail) ? count_written(jail) : 0);
    struct job *job;

    watch->disk_pace.room_bytes = found.room_bytes;
    LIST_FOREACH (job, &jobs, link) {
        struct exit_report *report = &job->news.report;
        if (!job_is_alive(job) || job->news.phase < JOB_RUNNING)
            continue;
        report->stage_full |= found.is_stage_full && job->news.phase == JOB_RUNNING;
        if (!found.is_over)
            job->allowed_bytes = MAX(job->allowed_bytes, job->written_bytes);
        else if (is_watched(job) && job->written_bytes > MAX(job->allowed_bytes, INCIDENTAL_BYTES))
            end_job(job, &report->over_disk);
        if (found.is_store_full)
            end_job(job, &report->store_full);
    }
    return found;
}

static bool judge_disk(void *data)
{
    look_at_disk(data);
    return false;
}

/* What the processes have written that pid 1 has reaped since this was last asked. */
static uint64_t take_reaped_bytes(struct session_watch *watch)
{
    uint64_t before = watch->reaped_bytes;

    if (disk_is_counted(watch->jail))
        watch->reaped_bytes = disk_written_by_reaped();
    return watch->reaped_bytes - before;
}

void watch_note_start(struct session_watch *watch)
{
    bool is_stage_full = disk_stage_is_full(watch->jail);
    struct job *job;

    LIST_FOREACH (job, &jobs, link)
        if (job->news.phase == JOB_WAITING) /* as the one that starts still is */
            job->began_on_full_stage = is_stage_full;
    if (disk_is_watched(watch->jail))
        pace_start(&watch->disk_pace);
    if (watch->jail->spec.n.watch_memory || watch->jail->spec.n.watch_tasks)
        pace_start(&watch->memory_pace);
}

void watch_check(struct session_watch *watch)
{
    if (!jobs_have_one_alive(false))
        watch->memory_pace.next_usec = 0;
    if (!jobs_have_one_alive(true))
        watch->disk_pace.next_usec = 0;
    take_reaped_bytes(watch); /* of orphans, whose job is not known */
    pace_check(&watch->memory_pace, look, watch);
    pace_check(&watch->disk_pace, judge_disk, watch);
    watch->pace = pace_earlier(watch->memory_pace, watch->disk_pace);
}

/* No job's end would free what is stored, so too much of that ends the session. */
void watch_note_exit(struct session_watch *watch, struct job *job)
{
    const struct jail_numbers *n = &watch->jail->spec.n;
    uint64_t stored = n->watch_memory ? sample_stored_bytes() : 0;
    int64_t own = MAX(job->news.report.memory_peak_bytes, job->news.report.resident_peak_bytes);

    watch->report->memory_peak_bytes =
        MAX(watch->report->memory_peak_bytes, MAX(own, (int64_t)stored));
    watch->report->over_memory |= stored > n->memory_bytes;
    job->main_written_bytes = take_reaped_bytes(watch);
    if (disk_is_watched(watch->jail))
        disk_note_exit(watch->jail, look_at_disk(watch), job->began_on_full_stage,
                       &job->news.report);
}
