#include "daemon/server/commands/checks.h"

#include "daemon/monitor/cgroup_root.h"
#include "daemon/server/base/loop.h"

#include <unistd.h>

#define STALL_CHECK_USEC (200 * USEC_PER_MSEC)
#define CPU_GRACE_USEC (20 * USEC_PER_MSEC)
#define CPU_CHECK_LEAST_USEC (2 * USEC_PER_MSEC)

/* Without swap, memory above memory.high that cannot be reclaimed only slows the call, for ever.
 * Lifting the mark lets memory.max decide. */
static void relieve_stall(struct call *call)
{
    int leaf = call->jail->leaf->fd;
    int64_t events = cgroup_read_number(leaf, "memory.events", "high");

    if (events > call->high_events &&
        cgroup_read_number(leaf, "memory.current", NULL) >
            call->permit.limits.value[LIMIT_MEMORY_HIGH] &&
        file_write(leaf, "memory.high", "max") == 0)
        call->high_events = -1;
    else
        call->high_events = MAX(events, 0);
}

/* A call that has used its CPU time gets a little more to end in, however long its grace is.
 * Returns when every core together could have reached the next of these two marks. */
static int64_t check_cpu_time(struct call *call)
{
    int64_t used = MAX(cgroup_read_number(call->jail->leaf->fd, "cpu.stat", "usage_usec"), 0);
    int64_t left = call->permit.limits.value[LIMIT_CPU_TIME] - used;

    if (left <= 0) {
        call_stop(call, STOP_CPU_TIME);
        left += (int64_t)CPU_GRACE_USEC;
    }
    if (left > 0)
        return MAX(left / MAX(sysconf(_SC_NPROCESSORS_ONLN), 1), (int64_t)CPU_CHECK_LEAST_USEC);
    if (call->state == CALL_STOPPING)
        call_kill(call);
    return INT64_MAX;
}

static void on_check(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct call *call = data;
    int64_t next = INT64_MAX;

    if (call->permit.limits.value[LIMIT_CPU_TIME] != LIMIT_UNSET)
        next = check_cpu_time(call);
    if (call->high_events >= 0)
        relieve_stall(call);
    if (call->high_events >= 0)
        next = MIN(next, (int64_t)STALL_CHECK_USEC);
    if (next != INT64_MAX)
        timer_set(call->check, (uint64_t)next);
}

void call_checks_start(struct call *call)
{
    const int64_t *limits = call->permit.limits.value;

    call->high_events = controllers.memory && limits[LIMIT_MEMORY_HIGH] != LIMIT_UNSET ? 0 : -1;
    if (call->high_events == 0 || limits[LIMIT_CPU_TIME] != LIMIT_UNSET) {
        call->check = timer_new(on_check, call);
        timer_set(call->check, CPU_CHECK_LEAST_USEC);
    }
}
