/* Where a job has no cgroup, its processes are known by a tag (proto/meter.h). Like all of a job's
 * steps, this runs without privilege. */

#include "worker/steps.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HIGH_HALF 4 /* of an argument, on a little-endian machine */
#define LOAD_HIGH(field)                                                                           \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + HIGH_HALF)

/* The filter refuses every change of that limit, in any process. */
int tag_job(struct jail *jail, struct error *err)
{
    /* clang-format off */
    struct sock_filter code[] = {
        FILTER_LOAD(nr),
        FILTER_IF_EQUAL(SYS_setrlimit, 0, 2),
        FILTER_LOAD(args[0]),
        FILTER_IF_EQUAL(RLIMIT_LOCKS, 7, 8),
        FILTER_IF_EQUAL(SYS_prlimit64, 0, 7),
        FILTER_LOAD(args[1]),
        FILTER_IF_EQUAL(RLIMIT_LOCKS, 0, 5),
        FILTER_LOAD(args[2]), /* the new value, or NULL */
        FILTER_IF_EQUAL(0, 0, 2),
        LOAD_HIGH(args[2]),
        FILTER_IF_EQUAL(0, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    /* clang-format on */
    struct sock_fprog program = { .len = ARRAY_LEN(code), .filter = code };
    struct rlimit untagged, tag = { jail->job, jail->job };

    if (jail->has_cgroup)
        return 0;
    if (getrlimit(RLIMIT_LOCKS, &untagged) == 0 && tag.rlim_cur >= untagged.rlim_cur)
        return error_set(err, EIO,
                         "without a cgroup, a session runs fewer commands than its supervisor's "
                         "limit of file locks (ulimit -x); raise that, or open another session");
    if (setrlimit(RLIMIT_LOCKS, &tag) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) < 0)
        return error_system(err, errno, "mark the command's processes");
    return 0;
}
