#include "worker/init/watchdog.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define PAUSE_LEAST (2 * USEC_PER_MSEC)
#define PAUSE_BUSY (25 * USEC_PER_MSEC)
#define PAUSE_IDLE (1000 * USEC_PER_MSEC)
/* What a tool can fault in; the pause shrinks near the limit. */
#define FASTEST_BYTES_PER_USEC 4000
#define MEMFDS_MAX 256

struct sample {
    uint64_t private_bytes, mapped_shared_bytes, memfd_bytes;
    int64_t tasks, processes;
    ino_t memfds[MEMFDS_MAX];
    size_t memfd_count;
    bool unwatchable;
};

static uint64_t kib_field(const char *text, const char *key)
{
    int64_t value = keyed_number(text, key);

    return value < 0 ? 0 : (uint64_t)value * KIB;
}

/* Returns false if the process does not let pid 1 see its descriptors. */
static bool add_memfds(int process, struct sample *sample)
{
    AUTO_CLOSE int fd = openat(process, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool denied = fd < 0 && errno == EACCES;
    AUTO_CLOSEDIR DIR *fds = fd < 0 ? NULL : fdopendir(fd_take(&fd));

    for (const struct dirent *entry; fds && (entry = readdir(fds));) {
        char start[8] = "";
        struct stat status;
        size_t seen = 0;
        if (readlinkat(dirfd(fds), entry->d_name, start, sizeof(start) - 1) < 0)
            denied |= errno == EACCES;
        if (!str_equal(start, "/memfd:") || fstatat(dirfd(fds), entry->d_name, &status, 0) < 0)
            continue;
        while (seen < sample->memfd_count && sample->memfds[seen] != status.st_ino)
            seen++;
        if (seen < sample->memfd_count)
            continue;
        if (seen < MEMFDS_MAX)
            sample->memfds[sample->memfd_count++] = status.st_ino;
        sample->memfd_bytes += (uint64_t)status.st_blocks * 512;
    }
    return !denied;
}

/* A process whose first thread has ended shows its memory only under the others. */
static int open_live_thread(int process, char *status, size_t size)
{
    AUTO_CLOSE int fd = openat(process, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *threads = fd < 0 ? NULL : fdopendir(fd_take(&fd));

    for (const struct dirent *entry; threads && (entry = readdir(threads));) {
        AUTO_CLOSE int thread = openat(dirfd(threads), entry->d_name, O_PATH | O_CLOEXEC);
        if (file_read(thread, "status", status, size) > 0 && keyed_number(status, "RssAnon:") >= 0)
            return fd_take(&thread);
    }
    return -1;
}

/* `exact` divides each page among the processes that share it, which takes a walk over them all. */
static void add_process(int process, bool exact, struct sample *sample)
{
    char status[16 * KIB], rollup[2 * KIB];
    AUTO_CLOSE int thread = -1;

    if (file_read(process, "status", status, sizeof(status)) <= 0)
        return;
    int64_t threads = MAX(keyed_number(status, "Threads:"), 1);
    sample->processes++;
    sample->tasks += threads;
    if (threads > 1 && keyed_number(status, "RssAnon:") < 0) {
        thread = open_live_thread(process, status, sizeof(status));
        process = thread;
    }

    exact = exact && file_read(process, "smaps_rollup", rollup, sizeof(rollup)) > 0;
    sample->private_bytes +=
        kib_field(status, "VmPTE:") + kib_field(status, "VmSwap:") +
        (exact ? kib_field(rollup, "Pss_Anon:") : kib_field(status, "RssAnon:"));
    sample->mapped_shared_bytes +=
        exact ? kib_field(rollup, "Pss_Shmem:") : kib_field(status, "RssShmem:");

    /* A process is also closed for a moment while it starts and while it ends. */
    bool started = keyed_number(status, "VmExe:") > 0;
    if (!add_memfds(process, sample) && started &&
        file_read(process, "status", status, sizeof(status)) > 0)
        sample->unwatchable |= keyed_number(status, "RssAnon:") >= 0;
}

/* Memory that belongs to no process: scratch files, at 1 KiB an inode, and System V segments. */
static uint64_t stored_bytes(void)
{
    struct statvfs scratch;
    struct shm_info segments = { 0 };

    shmctl(0, SHM_INFO, (struct shmid_ds *)&segments);
    uint64_t bytes = segments.shm_rss * (uint64_t)getpagesize();
    if (statvfs(SCRATCH, &scratch) == 0)
        bytes += (scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize +
                 (scratch.f_files - scratch.f_ffree) * KIB;
    return bytes;
}

static uint64_t take_sample(bool exact, struct sample *sample)
{
    AUTO_CLOSEDIR DIR *proc = opendir("/proc");

    *sample = (struct sample){ 0 };
    if (!proc)
        _exit(1); /* a call that cannot be watched does not go on */
    for (const struct dirent *entry; (entry = readdir(proc));) {
        if (!isdigit((uint8_t)entry->d_name[0]) || str_equal(entry->d_name, "1"))
            continue;
        AUTO_CLOSE int process = openat(dirfd(proc), entry->d_name, O_PATH | O_CLOEXEC);
        add_process(process, exact, sample);
    }
    /* Mapped shared memory is mostly stored memory seen again. */
    return sample->private_bytes +
           MAX(sample->mapped_shared_bytes, stored_bytes() + sample->memfd_bytes);
}

/* Returns whether memory is over the limit. `gone` tasks were reaped just before. */
static bool look(struct watchdog *watchdog, int64_t gone)
{
    const struct jail_numbers *n = &watchdog->jail->spec.n;
    struct exit_report *report = watchdog->report;
    struct sample sample;
    uint64_t bytes = take_sample(false, &sample);

    if (n->watch_memory && sample.processes > 1 &&
        (int64_t)bytes > MIN(report->memory_peak_bytes, (int64_t)n->memory_bytes))
        bytes = take_sample(true, &sample);
    watchdog->memory_bytes = bytes;
    report->memory_peak_bytes = MAX(report->memory_peak_bytes, (int64_t)bytes);
    report->tasks_peak = MAX(report->tasks_peak, sample.tasks + gone);
    report->unwatchable |= watchdog->was_unwatchable && sample.unwatchable && gone == 0;
    watchdog->was_unwatchable = n->watch_memory && sample.unwatchable;
    report->over_tasks |= n->watch_tasks && watchdog->jail->callers_uid && gone == 0 &&
                          (uint64_t)sample.tasks > n->tasks;
    return n->watch_memory && bytes > n->memory_bytes;
}

void watchdog_init(struct watchdog *watchdog, const struct jail *jail, struct exit_report *report)
{
    bool needed = jail->spec.n.watch_memory || jail->spec.n.watch_tasks;

    *watchdog = (struct watchdog){
        .jail = jail, .report = report, .pause_usec = 2 * PAUSE_LEAST, .cpu_usec = -1
    };
    watchdog->next_usec = needed ? now_usec() + watchdog->pause_usec : 0;
    report->memory_peak_bytes = report->tasks_peak = -1;
}

int watchdog_wait_msec(const struct watchdog *watchdog)
{
    uint64_t now = now_usec();

    if (watchdog->next_usec == 0)
        return -1;
    return (int)howmany(MAX(watchdog->next_usec, now) - now, USEC_PER_MSEC);
}

bool watchdog_check(struct watchdog *watchdog)
{
    uint64_t begin = now_usec(), limit = watchdog->jail->spec.n.memory_bytes;
    struct exit_report *report = watchdog->report;
    char text[KIB];

    if (watchdog->next_usec == 0 || begin < watchdog->next_usec)
        return true;
    file_read(AT_FDCWD, "/sys/fs/cgroup/cpu.stat", text, sizeof(text));
    int64_t cpu_usec = keyed_number(text, "usage_usec");
    bool idle = cpu_usec >= 0 && cpu_usec == watchdog->cpu_usec && !watchdog->was_over &&
                !watchdog->was_unwatchable;
    watchdog->cpu_usec = cpu_usec;
    if (!idle) {
        /* Twice in a row: for a moment, a vfork child shows all of its parent's memory. */
        bool over = look(watchdog, 0);
        report->over_memory |= over && watchdog->was_over;
        watchdog->was_over = over;
    }

    uint64_t end = now_usec(), room = limit - MIN(limit, watchdog->memory_bytes);
    uint64_t pause = MIN(2 * watchdog->pause_usec, idle ? PAUSE_IDLE : PAUSE_BUSY);
    pause =
        MAX(pause, MIN(20 * (end - begin), PAUSE_IDLE)); /* spend at most a twentieth of a core */
    watchdog->pause_usec =
        MAX(MIN(pause, room / FASTEST_BYTES_PER_USEC + (idle ? PAUSE_BUSY : 0)), PAUSE_LEAST);
    watchdog->next_usec = end + watchdog->pause_usec;
    return !report->over_memory && !report->over_tasks && !report->unwatchable;
}

void watchdog_finish(struct watchdog *watchdog, bool alone)
{
    const struct jail *jail = watchdog->jail;
    struct exit_report *report = watchdog->report;
    char text[128];

    if (watchdog->next_usec == 0)
        return;
    if (!alone)
        look(watchdog, 1);
    uint64_t stored = stored_bytes();
    report->over_memory |= jail->spec.n.watch_memory && stored > jail->spec.n.memory_bytes;
    report->memory_peak_bytes = MAX(report->memory_peak_bytes, (int64_t)stored);

    /* The last field is the namespace's newest pid. */
    if (report->tasks_peak < 1 && file_read(jail->proc_fd, "loadavg", text, sizeof(text)) > 0) {
        const char *newest = strrchr(text, ' ');
        report->tasks_peak = newest && strtol(newest, NULL, 10) == jail->tool ? 1 : -1;
    }
}
