/* The tool's part in a disk limit that no image holds. Pid 1's watchdog counts what is written. */

#include "worker/init/disk.h"
#include "worker/steps.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* fallocate takes room without writing, and with FALLOC_FL_KEEP_SIZE past RLIMIT_FSIZE too. */
int limit_disk(struct jail *jail, struct error *err)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { .len = ARRAY_LEN(code), .filter = code };
    struct rlimit size;

    if (!disk_is_counted(jail))
        return 0;
    jail->spec.n.filter_offset = 0; /* the jail's filter then keeps processes open to pid 1 */
    if (getrlimit(RLIMIT_FSIZE, &size) < 0)
        return error_system(err, errno, "read the limit on a file's size");
    size.rlim_cur = size.rlim_max = MIN(size.rlim_max, jail->spec.n.disk_bytes);
    if (setrlimit(RLIMIT_FSIZE, &size) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) < 0)
        return error_system(err, errno, "limit the size of files");
    return 0;
}
