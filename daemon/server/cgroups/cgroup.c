#include "daemon/server/cgroups/cgroup.h"

#include "daemon/monitor/cgroup_root.h"
#include "daemon/server/cgroups/io_stat.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define CPU_PERIOD_USEC 100000        /* the kernel's default */
#define IO_STAT_WHOLE_BYTES (3 * KIB) /* one read ends before the line that would fill a page */

int cgroup_make(int parent_fd, const char *name, struct error *err)
{
    int fd = -1;

    if (mkdirat(parent_fd, name, 0755) == 0 || errno == EEXIST)
        fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? error_system(err, errno, "make the cgroup %s", name) : fd;
}

int cgroup_set_limits(int dir_fd, const struct limits *limits, struct error *err)
{
    const int64_t *value = limits->value;
    const struct {
        bool held;
        const char *file;
        int64_t value;
    } settings[] = {
        { controllers.memory, "memory.max", value[LIMIT_MEMORY] },
        { controllers.memory && value[LIMIT_MEMORY_HIGH], "memory.high", value[LIMIT_MEMORY_HIGH] },
        { controllers.pids, "pids.max", value[LIMIT_TASKS] },
        { controllers.cpu, "cpu.max", value[LIMIT_CPU] * (CPU_PERIOD_USEC / 100) },
        { controllers.cpu && value[LIMIT_CPU_WEIGHT], "cpu.weight", value[LIMIT_CPU_WEIGHT] },
    };

    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        int r = !settings[i].held ? 0
                : settings[i].value > 0
                    ? file_write(dir_fd, settings[i].file, "%" PRId64, settings[i].value)
                    : file_write(dir_fd, settings[i].file, "max");
        if (r < 0)
            return error_system(err, -r, "write %s", settings[i].file);
    }
    return 0;
}

int64_t cgroup_read_number(int dir_fd, const char *file, const char *key)
{
    char text[KIB];

    if (file_read(dir_fd, file, text, sizeof(text)) <= 0)
        return -1;
    return key ? keyed_number(text, key) : strtoll(text, NULL, 10);
}

void cgroup_read_counters(int dir_fd, struct counters *ret_counters)
{
    struct counters *c = memset(ret_counters, -1, sizeof(*ret_counters));
    char text[8 * KIB];

    if (dir_fd < 0)
        return;
    file_read(dir_fd, "cpu.stat", text, sizeof(text));
    c->cpu_usec = keyed_number(text, "usage_usec");
    c->user_usec = keyed_number(text, "user_usec");
    c->system_usec = keyed_number(text, "system_usec");
    c->throttled_usec = keyed_number(text, "throttled_usec");
    if (controllers.memory) {
        c->memory_peak_bytes = cgroup_read_number(dir_fd, "memory.peak", NULL);
        file_read(dir_fd, "memory.events", text, sizeof(text));
        c->own_ooms = keyed_number(text, "oom");
        c->oom_kills = keyed_number(text, "oom_kill");
        if (file_read(dir_fd, "memory.stat", text, sizeof(text)) > 0) /* "file" includes tmpfs */
            c->page_cache_bytes = MAX(keyed_number(text, "file") - keyed_number(text, "shmem"), 0);
    }
    if (controllers.pids) {
        c->tasks_peak = cgroup_read_number(dir_fd, "pids.peak", NULL);
        c->refused_forks = cgroup_read_number(dir_fd, "pids.events", "max");
    }
    ssize_t size = controllers.io ? file_read(dir_fd, "io.stat", text, sizeof(text)) : -1;
    if (size >= 0 && (size_t)size < IO_STAT_WHOLE_BYTES) {
        c->read_bytes = io_stat_sum(text, "rbytes", SYSFS_BLOCK_DEVICES);
        c->written_bytes = io_stat_sum(text, "wbytes", SYSFS_BLOCK_DEVICES);
    }
}
