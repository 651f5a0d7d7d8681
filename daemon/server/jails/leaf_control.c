#include "daemon/server/jails/leaf_control.h"

#include "proto/platform.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define READING_USEC_MAX (UINT64_C(1) << 53) /* centuries, and far from overflowing a sum */

void leaf_connect(struct leaf *leaf, int control_fd, uint64_t job)
{
    leaf->control_fd = control_fd;
    leaf->reading.job = job;
}

void leaf_take_readings(struct leaf *leaf, const struct message *readings)
{
    struct reading reading;

    for (size_t at = 0; at + sizeof(reading) <= readings->size; at += sizeof(reading)) {
        memcpy(&reading, readings->body + at, sizeof(reading));
        if (reading.job != leaf->reading.job ||
            (uint64_t)reading.used.user_usec > READING_USEC_MAX ||
            (uint64_t)reading.used.system_usec > READING_USEC_MAX)
            continue;
        leaf->reading = reading;
        leaf->read_usec = now_usec();
        leaf->awaits_reading = false;
    }
}

static int order(const struct leaf *leaf, enum meter_message_type type)
{
    return message_send(leaf->control_fd, type, &leaf->reading.job, sizeof(leaf->reading.job), NULL,
                        0);
}

int leaf_kill(const struct leaf *leaf)
{
    return platform.has_no_cgroup ? order(leaf, METER_KILL)
                                  : file_write(leaf->fd, "cgroup.kill", "1");
}

int leaf_freeze(struct leaf *leaf, bool frozen)
{
    if (!platform.has_no_cgroup)
        return cgroup_write(leaf->fd, "cgroup.freeze", frozen ? "1" : "0");
    leaf->reading.is_frozen = false;
    return order(leaf, frozen ? METER_FREEZE : METER_THAW);
}

bool leaf_is_frozen(const struct leaf *leaf)
{
    return platform.has_no_cgroup ? leaf->reading.is_frozen
                                  : cgroup_read_number(leaf->fd, "cgroup.events", "frozen") == 1;
}

bool leaf_freezes_for_sure(void)
{
    return !platform.has_no_cgroup;
}

bool leaf_has_thread(const struct leaf *leaf, pid_t thread)
{
    if (platform.has_no_cgroup)
        return meter_job_of(thread) == (int64_t)leaf->reading.job;

    AUTO_CLOSE int fd = openat(leaf->fd, "cgroup.threads", O_RDONLY | O_CLOEXEC);
    AUTO_FCLOSE FILE *threads = fd < 0 ? NULL : fdopen(fd, "r");
    char line[16];

    if (threads)
        fd_take(&fd);
    while (threads && fgets(line, sizeof(line), threads))
        if (strtol(line, NULL, 10) == thread)
            return true;
    return false;
}

void leaf_read_counters(const struct leaf *leaf, struct counters *ret_counters)
{
    cgroup_read_counters(leaf ? leaf->fd : -1, ret_counters);
    if (!leaf || leaf->read_usec == 0)
        return;
    ret_counters->cpu_usec = leaf_read_cpu_usec(leaf);
    ret_counters->user_usec = leaf->reading.used.user_usec;
    ret_counters->system_usec = leaf->reading.used.system_usec;
}

int64_t leaf_read_cpu_usec(const struct leaf *leaf)
{
    if (leaf->read_usec == 0)
        return cgroup_read_number(leaf->fd, "cpu.stat", "usage_usec");
    return leaf->reading.used.user_usec + leaf->reading.used.system_usec;
}

int64_t leaf_renew_counters(struct leaf *leaf)
{
    if (!platform.has_no_cgroup)
        return 0;
    if (!leaf->awaits_reading)
        leaf->awaits_reading = order(leaf, METER_READ) == 0;
    return (int64_t)(now_usec() - leaf->read_usec);
}
