#include "worker/init/leftovers.h"

#include "worker/init/guards.h"
#include "worker/init/meter.h"
#include "worker/init/supervise.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROCESSES_MAX 64 /* more than a command has helpers */
#define FDS_MAX 32
#define WORK_USEC (250 * (int64_t)USEC_PER_MSEC) /* a Python or Node helper needs up to 100 ms */
#define PAUSE_MAX_MSEC 16
#define SETTLE_USEC (2 * USEC_PER_SEC)

struct census {
    long pids[PROCESSES_MAX];
    size_t count;
    bool is_active, has_family;
};

static bool fd_leads_to(int proc, long pid, int fd, const char *prefix)
{
    char name[64], target[16] = "";

    snprintf(name, sizeof(name), "%ld/fd/%d", pid, fd);
    return readlinkat(proc, name, target, sizeof(target) - 1) > 0 && str_starts(target, prefix);
}

/* A helper, as of a pipeline or a process substitution, still prints into a pipe or the terminal. A
 * daemon has let go of those, and a server has a socket. */
static bool stands_alone(int proc, long pid)
{
    bool prints = false;

    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        prints |= fd_leads_to(proc, pid, fd, "pipe:") || fd_leads_to(proc, pid, fd, "/dev/pts/");
    for (int fd = STDERR_FILENO + 1; prints && fd < FDS_MAX; fd++)
        if (fd_leads_to(proc, pid, fd, "socket:"))
            return true;
    return !prints;
}

static void count(struct census *census, int proc, long pid)
{
    char name[64], text[512];

    snprintf(name, sizeof(name), "%ld/stat", pid);
    char *field = file_read(proc, name, text, sizeof(text)) > 0 ? strrchr(text, ')') : NULL;
    if (!field || !field[1] || !field[2] || strchr("ZX", field[2]))
        return;
    census->is_active |= field[2] == 'R' || field[2] == 'D';
    census->pids[census->count++] = pid;
    census->has_family |= strtol(field + 3, NULL, 10) > 1; /* the parent */
}

static struct census take_census(const struct jail *jail)
{
    AUTO_CLOSEDIR DIR *listing = opendir("/proc");
    struct census census = { 0 };

    for (struct dirent *entry;
         listing && census.count < PROCESSES_MAX && (entry = readdir(listing));) {
        long pid = strtol(entry->d_name, NULL, 10);
        if (pid > 1 && pid != jail->stagehand)
            count(&census, jail->proc_fd, pid);
    }
    return census;
}

static bool looks_lasting(const struct census *census, int proc)
{
    for (size_t i = 0; i < census->count; i++)
        if (stands_alone(proc, census->pids[i]))
            return true;
    /* One that sleeps beside a child of its own, as a subshell does, has work still to do. */
    return census->has_family;
}

/* Keeps the watch that the main process had. Returns false if the rest must end now. */
static bool let_run(struct watchdog *watchdog, int msec)
{
    struct pollfd events[] = { { .fd = WORKER_CONTROL_FD, .events = POLLIN },
                               { .fd = watchdog->jail->hidden_watch_fd, .events = POLLPRI } };
    bool is_stopped = false;
    int status;

    poll(events, ARRAY_LEN(events), msec);
    while (reap_one(WNOHANG, &status, NULL) > 0)
        ; /* a zombie keeps its task slot */
    if (events[1].revents && !guards_still_hidden(watchdog->jail))
        watchdog->report->unhidden = true;
    if (events[0].revents) { /* left unread, it would reset the socket under the report */
        AUTO_MESSAGE struct message too_late;
        (void)message_receive(WORKER_CONTROL_FD, &too_late);
        is_stopped = too_late.type != METER_READ || !meter_obey(&too_late);
    }
    return !is_stopped && !watchdog->report->unhidden && watchdog_check(watchdog);
}

/* One that can still run may be about to exit, or may not have redirected its output yet. A census
 * is no snapshot: one that ends during it may wake one that was counted as asleep. So an answer
 * stands only between two that agree. */
bool leftovers_were_meant_to_stay(struct watchdog *watchdog)
{
    const struct jail *jail = watchdog->jail;
    uint64_t end_usec = now_usec() + SETTLE_USEC;
    int64_t end_cpu_usec = watchdog_cpu_usec() + WORK_USEC;
    struct census census = take_census(jail);

    for (int round = 0; census.count > 0; round++) {
        bool lasting = census.is_active || looks_lasting(&census, jail->proc_fd);
        if (census.count == PROCESSES_MAX || watchdog_cpu_usec() >= end_cpu_usec)
            return true;
        if (now_usec() >= end_usec || !let_run(watchdog, MIN(round, PAUSE_MAX_MSEC)))
            return lasting;
        struct census next = take_census(jail);
        if (!census.is_active && !next.is_active && next.count == census.count)
            return lasting;
        census = next;
    }
    return false;
}
