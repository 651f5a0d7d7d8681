#include "worker/init/roster.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ROUNDS_MAX 8

/* Of /proc/PID/stat, as proc(5) numbers them. */
enum { PARENT = 4, USER = 14, SYSTEM, CHILDREN_USER, CHILDREN_SYSTEM, THREADS = 20, BORN = 22 };

enum sighting { FOUND_NOTHING_NEW = 0, FOUND_NEW = 1, FOUND_TOO_LATE = 2 };

static int compare(const void *pid, const void *member)
{
    return *(const pid_t *)pid - ((const struct member *)member)->pid;
}

struct member *roster_find(const struct roster *roster, pid_t pid)
{
    if (roster->count == 0)
        return NULL;
    return bsearch(&pid, roster->members, roster->count, sizeof(struct member), compare);
}

static struct member *add(struct roster *roster, pid_t pid)
{
    if (roster->count == roster->room) {
        roster->room = MAX(2 * roster->room, 16);
        roster->members = must(reallocarray(roster->members, roster->room, sizeof(struct member)));
    }
    size_t at = roster->count++;
    for (; at > 0 && roster->members[at - 1].pid > pid; at--)
        roster->members[at] = roster->members[at - 1];
    roster->members[at] = (struct member){ .pid = pid };
    return &roster->members[at];
}

int64_t roster_job_of(const struct jail *jail, pid_t pid)
{
    int64_t job = jail->spec.n.is_session ? meter_job_of(pid) : WHOLE_JAIL;

    if (job < 0 && job != -ESRCH)
        _exit(1); /* a session that cannot be watched does not go on */
    return MAX(job, -1);
}

/* The process's name may hold any byte, so the fields are counted from its end. */
static bool read_member(const struct jail *jail, pid_t pid, struct member *member)
{
    int64_t fields[BORN + 1], tick_usec = (int64_t)USEC_PER_SEC / sysconf(_SC_CLK_TCK);
    char name[32], text[KIB];

    snprintf(name, sizeof(name), "%d/stat", pid);
    char *at = file_read(jail->proc_fd, name, text, sizeof(text)) > 0 ? strrchr(text, ')') : NULL;
    int64_t job = at && at[1] && at[2] ? roster_job_of(jail, pid) : -1;
    if (job < 0)
        return false;
    char state = at[2];
    at += 3;
    for (int i = PARENT; i <= BORN; i++)
        fields[i] = strtoll(at, &at, 10);
    *member = (struct member){
        .pid = pid,
        .parent = (pid_t)fields[PARENT],
        .born = (uint64_t)fields[BORN],
        .job = (uint64_t)job,
        .state = state,
        .is_alive = !strchr("ZX", state) || fields[THREADS] > 1,
        .own = { fields[USER] * tick_usec, fields[SYSTEM] * tick_usec },
        .of_children = { fields[CHILDREN_USER] * tick_usec, fields[CHILDREN_SYSTEM] * tick_usec },
    };
    return fields[THREADS] > 0; /* else it was reaped during the read, and shows no times */
}

static enum sighting take_in(struct roster *roster, const struct jail *jail, pid_t pid)
{
    struct member *member = roster_find(roster, pid), before = { 0 }, now;

    if (member)
        member->listed_in = roster->rounds;
    if (member && member->read_in == roster->updates)
        return FOUND_NOTHING_NEW;
    if (!read_member(jail, pid, &now))
        return FOUND_NEW | FOUND_TOO_LATE;
    if (jail->stagehand > 0 && now.parent == jail->stagehand)
        return FOUND_NOTHING_NEW;

    if (!member)
        member = add(roster, pid);
    else if (member->born == now.born)
        before = *member;
    else
        roster->gone(member);
    *member = now;
    member->is_held = before.is_held;
    member->listed_in = roster->rounds;
    member->read_in = roster->updates;
    roster->seen(member, &before);
    return FOUND_NEW;
}

static unsigned take_round(struct roster *roster, const struct jail *jail)
{
    AUTO_CLOSEDIR DIR *proc = opendir("/proc");
    unsigned sightings = FOUND_NOTHING_NEW;

    if (!proc)
        _exit(1);
    roster->rounds++;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 1 && pid != jail->stagehand)
            sightings |= take_in(roster, jail, pid);
    }
    return sightings;
}

/* A process may fork and end before it is read, so /proc is listed until it shows no new one. */
void roster_update(struct roster *roster, const struct jail *jail)
{
    unsigned sightings = FOUND_NEW;
    size_t kept = 0;

    roster->updates++;
    for (int round = 0; round < ROUNDS_MAX && sightings != FOUND_NOTHING_NEW; round++)
        sightings = take_round(roster, jail);
    roster->is_in_doubt = sightings & FOUND_TOO_LATE;
    for (size_t i = 0; i < roster->count; i++) {
        if (roster->members[i].listed_in == roster->rounds)
            roster->members[kept++] = roster->members[i];
        else
            roster->gone(&roster->members[i]);
    }
    roster->count = kept;
}
