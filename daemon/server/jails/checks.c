#include "daemon/server/jails/checks.h"

#include "daemon/server/base/loop.h"
#include "daemon/server/jails/leaf_control.h"
#include "proto/platform.h"

#include <unistd.h>

#define STALL_CHECK_USEC (200 * USEC_PER_MSEC)
#define CPU_GRACE_USEC (20 * USEC_PER_MSEC)
#define CPU_CHECK_LEAST_USEC (2 * USEC_PER_MSEC)

/* Without swap, memory above memory.high that cannot be reclaimed only slows the call, for ever.
 * Lifting the mark lets memory.max decide. */
static void relieve_stall(struct checks *checks)
{
    int leaf = checks->leaf->fd;
    int64_t events = cgroup_read_number(leaf, "memory.events", "high");

    if (events > checks->high_events &&
        cgroup_read_number(leaf, "memory.current", NULL) >
            checks->limits->value[LIMIT_MEMORY_HIGH] &&
        cgroup_write(leaf, "memory.high", "max") == 0)
        checks->high_events = -1;
    else
        checks->high_events = MAX(events, 0);
}

/* A call that has used its CPU time gets a little more to end in, however long its grace is.
 * Returns when every core together could have reached the next of these two marks. */
static int64_t check_cpu_time(struct checks *checks)
{
    int64_t used = MAX(leaf_read_cpu_usec(checks->leaf), 0);
    int64_t age = leaf_renew_counters(checks->leaf);
    int64_t left = checks->limits->value[LIMIT_CPU_TIME] - used;

    if (left <= 0) {
        left += (int64_t)CPU_GRACE_USEC;
        checks->out_of_cpu(checks->data, left <= 0);
    }
    if (left <= 0)
        return INT64_MAX;
    return MAX(left / MAX(sysconf(_SC_NPROCESSORS_ONLN), 1) - age, (int64_t)CPU_CHECK_LEAST_USEC);
}

static void on_check(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct checks *checks = data;
    int64_t next = INT64_MAX;

    if (checks->limits->value[LIMIT_CPU_TIME] != LIMIT_UNSET)
        next = check_cpu_time(checks);
    if (checks->high_events >= 0)
        relieve_stall(checks);
    if (checks->high_events >= 0)
        next = MIN(next, (int64_t)STALL_CHECK_USEC);
    if (next != INT64_MAX)
        timer_set(checks->timer, (uint64_t)next);
}

void checks_start(struct checks *checks)
{
    const int64_t *limits = checks->limits->value;

    checks->high_events =
        platform_has("memory") && limits[LIMIT_MEMORY_HIGH] != LIMIT_UNSET ? 0 : -1;
    if (checks->high_events == 0 || limits[LIMIT_CPU_TIME] != LIMIT_UNSET) {
        checks->timer = timer_new(on_check, checks);
        timer_set(checks->timer, CPU_CHECK_LEAST_USEC);
    }
}

void checks_stop(struct checks *checks)
{
    event_drop(&checks->timer);
}
