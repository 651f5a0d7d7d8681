#include "worker/session/memory_use.h"

#include "worker/init/charge.h"
#include "worker/init/sample.h"

#define SAMPLE_GAP_USEC (25 * USEC_PER_MSEC) /* however quickly commands follow each other */
#define TELL_GAP_USEC USEC_PER_SEC

static struct integral whole, rest, told_whole, told_rest;
static struct pace pace;
static uint64_t sampled_usec, told_usec;

static bool has_own_share(const struct job *job)
{
    return job->news.phase == JOB_RUNNING && !job->order.is_errand;
}

static void tell(const struct job *job)
{
    struct memory_news news = { .whole = whole, .rest = rest };

    if (job) {
        news.number = job->news.number;
        news.of_job = job->memory;
    }
    charge_tell(&news);
    told_whole = whole;
    told_rest = rest;
}

void memory_use_note_job(struct job *job)
{
    uint64_t now = now_usec();

    pace_start(&pace);
    pace.next_usec = MAX(pace.next_usec, sampled_usec + SAMPLE_GAP_USEC);
    if (!has_own_share(job)) {
        integral_set(&whole, whole.bytes - job->memory.bytes, now);
        integral_set(&job->memory, 0, now);
    }
    if (integral_read(&job->memory, now) > 0)
        tell(job);
}

void memory_use_note_sample(uint64_t bytes)
{
    uint64_t now = now_usec(), of_commands = 0;
    struct job *job;

    LIST_FOREACH (job, &jobs, link) {
        if (has_own_share(job))
            integral_set(&job->memory, job->memory_bytes, now);
        of_commands += job->memory.bytes;
    }
    integral_set(&whole, MAX(bytes, of_commands), now);
    integral_set(&rest, whole.bytes - of_commands, now);
}

static void sample_charges(void)
{
    uint64_t before = whole.bytes;
    struct job *job;

    LIST_FOREACH (job, &jobs, link) {
        if (!has_own_share(job))
            continue;
        AUTO_FREE char *cgroup = must_printf(JOB_CGROUP, job->news.number);
        job->memory_bytes = charge_read(cgroup);
    }
    memory_use_note_sample(charge_read("."));
    charge_plan_next(&pace, before, whole.bytes);
}

static void tell_drift(uint64_t now)
{
    const struct job *job;

    if (!charge_has_drifted(&told_whole, &whole, now) &&
        !charge_has_drifted(&told_rest, &rest, now))
        return;
    told_usec = now;
    if (charge_can_tell())
        tell(NULL);
    LIST_FOREACH (job, &jobs, link)
        if (has_own_share(job) && charge_can_tell())
            tell(job);
}

void memory_use_check(const struct jail *jail)
{
    bool is_due = charge_is_due(&pace), has_command = jobs_have_one_alive(false);
    bool is_watched = jail->spec.n.watch_memory;
    uint64_t now = now_usec();

    if (is_due) {
        sampled_usec = now;
        if (!is_watched)
            sample_charges();
        else if (!has_command) /* otherwise the watchdog looks */
            memory_use_note_sample(sample_stored_bytes());
        if (is_watched || !jobs_have_one_alive(true))
            pace.next_usec = 0;
    }
    if (now >= told_usec + TELL_GAP_USEC || (is_due && !has_command))
        tell_drift(now);
}

uint64_t memory_use_next_usec(void)
{
    return pace.next_usec;
}

void memory_use_recall(void)
{
    tell(NULL);
}

void memory_use_end(void)
{
    memory_use_note_sample(0);
    tell(NULL);
}
