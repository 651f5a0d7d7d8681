#include "daemon/server/cgroups/cgroup.h"

#include "daemon/server/cgroups/io_stat.h"
#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define IO_STAT_WHOLE_BYTES (3 * KIB) /* one read ends before the line that would fill a page */

int cgroup_make(int parent_fd, const char *name, struct error *err)
{
    int fd = -1;

    if (mkdirat(parent_fd, name, 0755) == 0 || errno == EEXIST)
        fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? error_system(err, errno, "make the cgroup %s", name) : fd;
}

/* Every cgroup has "cpu.stat", whatever its controllers. */
static bool exists(const char *file)
{
    return str_starts(file, "cgroup.") || str_equal(file, "cpu.stat") || platform_has(file);
}

static ssize_t cgroup_read(int dir_fd, const char *file, char *text, size_t size)
{
    text[0] = '\0';
    return dir_fd >= 0 && exists(file) ? file_read(dir_fd, file, text, size) : -ENOENT;
}

int cgroup_write(int dir_fd, const char *file, const char *text)
{
    return exists(file) ? file_write(dir_fd, file, "%s", text) : 0;
}

int cgroup_set_limits(int dir_fd, const struct limits *limits, struct error *err)
{
    for (enum limit i = 0; i < LIMIT_COUNT; i++) {
        const char *file = limit_infos[i].cgroup_file;
        char text[32] = "max";
        if (!file || (limits->value[i] == LIMIT_UNSET && !strstr(file, ".max")))
            continue;
        if (limits->value[i] != LIMIT_UNSET)
            snprintf(text, sizeof(text), "%" PRId64,
                     limits->value[i] * limit_infos[i].cgroup_scale);
        int r = cgroup_write(dir_fd, file, text);
        if (r < 0)
            return error_system(err, -r, "write %s", file);
    }
    return 0;
}

bool cgroup_limits_equal(const struct limits *a, const struct limits *b)
{
    for (enum limit i = 0; i < LIMIT_COUNT; i++)
        if (limit_infos[i].cgroup_file && a->value[i] != b->value[i])
            return false;
    return true;
}

int64_t cgroup_read_number(int dir_fd, const char *file, const char *key)
{
    char text[KIB];

    if (cgroup_read(dir_fd, file, text, sizeof(text)) <= 0)
        return -1;
    return key ? keyed_number(text, key) : strtoll(text, NULL, 10);
}

void cgroup_read_counters(int dir_fd, struct counters *ret_counters)
{
    struct counters *c = memset(ret_counters, -1, sizeof(*ret_counters));
    char text[8 * KIB];

    cgroup_read(dir_fd, "cpu.stat", text, sizeof(text));
    c->cpu_usec = keyed_number(text, "usage_usec");
    c->user_usec = keyed_number(text, "user_usec");
    c->system_usec = keyed_number(text, "system_usec");
    c->throttled_usec = keyed_number(text, "throttled_usec");

    c->memory_peak_bytes = cgroup_read_number(dir_fd, "memory.peak", NULL);
    cgroup_read(dir_fd, "memory.events", text, sizeof(text));
    c->own_ooms = keyed_number(text, "oom");
    c->oom_kills = keyed_number(text, "oom_kill");
    if (cgroup_read(dir_fd, "memory.stat", text, sizeof(text)) > 0) /* "file" includes tmpfs */
        c->page_cache_bytes = MAX(keyed_number(text, "file") - keyed_number(text, "shmem"), 0);

    c->tasks_peak = cgroup_read_number(dir_fd, "pids.peak", NULL);
    c->refused_forks = cgroup_read_number(dir_fd, "pids.events", "max");

    ssize_t size = cgroup_read(dir_fd, "io.stat", text, sizeof(text));
    if (size >= 0 && (size_t)size < IO_STAT_WHOLE_BYTES) {
        c->read_bytes = io_stat_sum(text, "rbytes", SYSFS_BLOCK_DEVICES);
        c->written_bytes = io_stat_sum(text, "wbytes", SYSFS_BLOCK_DEVICES);
    }
}
