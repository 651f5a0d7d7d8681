#include "proto/meter.h"

#include <errno.h>
#include <sys/resource.h>

int64_t meter_job_of(pid_t task)
{
    struct rlimit untagged, its;

    if (prlimit(0, RLIMIT_LOCKS, NULL, &untagged) < 0 ||
        prlimit(task, RLIMIT_LOCKS, NULL, &its) < 0)
        return -errno;
    return its.rlim_cur < untagged.rlim_cur ? (int64_t)its.rlim_cur : WHOLE_JAIL;
}
