#include "lib/policy/limits.h"

#include <errno.h>
#include <string.h>

#define MEMORY_MOST (GIB * 1024 * 1024)
#define TASKS_MOST 4194304 /* the kernel's PID_MAX_LIMIT */
#define TIME_MOST (USEC_PER_SEC * 3600 * 24 * 3650)

const struct limit_info limit_infos[LIMIT_COUNT] = {
    [LIMIT_MEMORY] = { "memoryBytes", "memory", UNIT_BYTES, MIB, MEMORY_MOST },
    [LIMIT_MEMORY_HIGH] = { "memoryHighBytes", "memoryHigh", UNIT_BYTES, MIB, MEMORY_MOST },
    [LIMIT_TASKS] = { "tasks", "tasks", UNIT_COUNT, 1, TASKS_MOST },
    [LIMIT_CPU] = { "cpuPercent", "cpu", UNIT_PERCENT, 1, 1000000 },
    [LIMIT_CPU_WEIGHT] = { "cpuWeight", "cpuWeight", UNIT_COUNT, 1, 10000 },
    [LIMIT_CPU_TIME] = { "cpuTimeUsec", "cpuTime", UNIT_USEC, 1, TIME_MOST },
    [LIMIT_TIMEOUT] = { "timeoutUsec", "timeout", UNIT_USEC, 1, TIME_MOST },
    [LIMIT_GRACE] = { "graceUsec", "grace", UNIT_USEC, 1, TIME_MOST },
    [LIMIT_OUTPUT] = { "outputBytes", "output", UNIT_BYTES, 1, 16 * MIB },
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
