#include "lib/policy/limits.h"

#include <errno.h>
#include <string.h>

#define MEMORY_MOST (GIB * 1024 * 1024)
#define DISK_MOST (GIB * 8192) /* an image is one file */
#define TASKS_MOST 4194304     /* the kernel's PID_MAX_LIMIT */
#define HOUR (3600 * USEC_PER_SEC)
#define TIME_MOST (HOUR * 24 * 3650)
#define CPU_PERIOD_USEC 100000 /* the kernel's default */

/* policies/workspace.json repeats the default values, so that an operator can read them there. */
const struct limit_info limit_infos[LIMIT_COUNT] = {
    [LIMIT_MEMORY] = {
        .wire_name = "memoryBytes",
        .key = "memory",
        .unit = UNIT_BYTES,
        .least = MIB,
        .most = MEMORY_MOST,
        .default_value = 4 * GIB,
        .default_ceiling = 64 * GIB,
        .flag = "memory",
        .help = "512M",
        .controller = "memory",
        .cgroup_file = "memory.max",
        .cgroup_scale = 1,
    },
    [LIMIT_MEMORY_HIGH] = {
        .wire_name = "memoryHighBytes",
        .key = "memoryHigh",
        .unit = UNIT_BYTES,
        .least = MIB,
        .most = MEMORY_MOST,
        .flag = "memory-high",
        .help = "256M",
        .controller = "memory",
        .cgroup_file = "memory.high",
        .cgroup_scale = 1,
    },
    [LIMIT_TASKS] = {
        .wire_name = "tasks",
        .key = "tasks",
        .unit = UNIT_COUNT,
        .least = 1,
        .most = TASKS_MOST,
        .default_value = 4096,
        .default_ceiling = 16384,
        .flag = "tasks",
        .help = "64",
        .controller = "pids",
        .cgroup_file = "pids.max",
        .cgroup_scale = 1,
    },
    [LIMIT_CPU] = {
        .wire_name = "cpuPercent",
        .key = "cpu",
        .unit = UNIT_PERCENT,
        .least = 1,
        .most = 1000000,
        .flag = "cpu",
        .help = "150%",
        .controller = "cpu",
        .cgroup_file = "cpu.max",
        .cgroup_scale = CPU_PERIOD_USEC / 100,
    },
    [LIMIT_CPU_WEIGHT] = {
        .wire_name = "cpuWeight",
        .key = "cpuWeight",
        .unit = UNIT_COUNT,
        .least = 1,
        .most = 10000,
        .default_value = 100,
        .default_ceiling = 1000,
        .flag = "cpu-weight",
        .help = "100",
        .controller = "cpu",
        .cgroup_file = "cpu.weight",
        .cgroup_scale = 1,
    },
    [LIMIT_CPU_TIME] = {
        .wire_name = "cpuTimeUsec",
        .key = "cpuTime",
        .unit = UNIT_USEC,
        .least = 1,
        .most = TIME_MOST,
        .flag = "cpu-time",
        .help = "10s",
        .cgroup_scale = 1,
    },
    [LIMIT_TIMEOUT] = {
        .wire_name = "timeoutUsec",
        .key = "timeout",
        .unit = UNIT_USEC,
        .least = 1,
        .most = TIME_MOST,
        .default_value = HOUR,
        .default_ceiling = HOUR * 24 * 30,
        .flag = "timeout",
        .help = "30s",
        .cgroup_scale = 1,
    },
    [LIMIT_GRACE] = {
        .wire_name = "graceUsec",
        .key = "grace",
        .unit = UNIT_USEC,
        .least = 1,
        .most = TIME_MOST,
        .default_value = 2 * USEC_PER_SEC,
        .default_ceiling = 60 * USEC_PER_SEC,
        .flag = "grace",
        .help = "2s",
        .cgroup_scale = 1,
    },
    [LIMIT_OUTPUT] = {
        .wire_name = "outputBytes",
        .key = "output",
        .unit = UNIT_BYTES,
        .least = 1,
        .most = 16 * MIB,
        .default_value = MIB,
        .default_ceiling = 16 * MIB,
        .cgroup_scale = 1,
    },
    [LIMIT_DISK] = {
        .wire_name = "diskBytes",
        .key = "disk",
        .unit = UNIT_BYTES,
        .least = MIB,
        .most = DISK_MOST,
        .flag = "disk",
        .help = "1G",
        .cgroup_scale = 1,
    },
};

int limit_check(enum limit limit, int64_t value, struct error *err)
{
    const struct limit_info *info = &limit_infos[limit];

    if (value == LIMIT_CEILING || (value >= info->least && value <= info->most))
        return 0;
    return error_set(err, EINVAL, "the %s limit must be between %s and %s, not %s", info->key,
                     unit_format(info->unit, info->least).text,
                     unit_format(info->unit, info->most).text, unit_format(info->unit, value).text);
}

int limit_parse(enum limit limit, const char *text, int64_t *ret_value, struct error *err)
{
    int64_t value = LIMIT_CEILING;

    if (strcasecmp(text, "max") != 0 && unit_parse(limit_infos[limit].unit, text, &value, err) < 0)
        return error_set(err, EINVAL, "the %s limit %s", limit_infos[limit].key, err->message);
    if (limit_check(limit, value, err) < 0)
        return -EINVAL;
    *ret_value = value;
    return 0;
}
