#include "stage/confine.h"

#include "lib/base/landlock.h"
#include "proto/stage.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __aarch64__
#define OWN_ARCH AUDIT_ARCH_AARCH64
#else
#define OWN_ARCH AUDIT_ARCH_X86_64
#endif

#define READS (LANDLOCK_READ_FILE | LANDLOCK_READ_DIR)
#define WRITES (LANDLOCK_WRITE & ~LANDLOCK_EXECUTE)

/* clang-format off */
static const unsigned usual_calls[] = {
    SYS_newfstatat, SYS_fstat, SYS_openat, SYS_openat2, SYS_close, SYS_getdents64, SYS_read,
    SYS_pread64, SYS_write, SYS_lseek, SYS_fcntl, SYS_readlinkat, SYS_faccessat, SYS_faccessat2,
    SYS_sendmsg, SYS_recvmsg, SYS_sendfile, SYS_ftruncate, SYS_fsync, SYS_syncfs, SYS_mkdirat,
    SYS_mknodat, SYS_symlinkat, SYS_linkat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_fchmod,
    SYS_fchown, SYS_utimensat, SYS_flistxattr, SYS_fgetxattr, SYS_fsetxattr, SYS_umask,
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_madvise, SYS_getrandom, SYS_sysinfo,
    SYS_clock_gettime, SYS_sigaltstack, SYS_exit_group,
};
/* To start diff(1), and for that to run. */
static const unsigned program_calls[] = {
    SYS_memfd_create, SYS_clone, SYS_execve, SYS_wait4, SYS_dup3, SYS_mprotect, SYS_prlimit64,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_set_tid_address, SYS_set_robust_list,
#ifdef SYS_arch_prctl
    SYS_arch_prctl,
#endif
};
/* clang-format on */

static size_t allow(struct sock_filter *code, size_t length, const unsigned *calls, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        code[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i], 0, 1);
        code[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    }
    return length;
}

/* A plain list, since compiling one with libseccomp takes longer than most of the clerk's work. */
static int apply_seccomp(bool runs_diff, struct error *err)
{
    struct sock_filter code[5 + 2 * (ARRAY_LEN(usual_calls) + ARRAY_LEN(program_calls))] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCH, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
    };
    size_t length = allow(code, 4, usual_calls, ARRAY_LEN(usual_calls));

    length = allow(code, length, program_calls, runs_diff ? ARRAY_LEN(program_calls) : 0);
    code[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0,
                &(struct sock_fprog){ (unsigned short)length, code }) < 0)
        return error_system(err, errno, "load the clerk's seccomp filter");
    return 0;
}

static int allow_folder(struct landlock *landlock, int fd, uint64_t rights)
{
    struct stat status;

    return fstat(fd, &status) == 0 && S_ISDIR(status.st_mode)
               ? landlock_allow_fd(landlock, fd, rights)
               : 0;
}

static int apply_landlock(unsigned rights, struct error *err)
{
    static const char *const programs[] = { "/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache" };
    struct landlock landlock;

    if (landlock_init(&landlock, err) < 0)
        return -err->code;
    for (size_t i = 0; (rights & RUNS_DIFF) && i < ARRAY_LEN(programs); i++)
        landlock_allow(&landlock, programs[i], LANDLOCK_READ);
    int r = allow_folder(&landlock, CLERK_NOTES_FD, rights & WRITES_NOTES ? WRITES : READS);
    if (r == 0) /* a deletion is a device there */
        r = allow_folder(&landlock, CLERK_LAYERS_FD,
                         rights & WRITES_LAYERS ? WRITES | LANDLOCK_MAKE_CHAR : READS);
    if (r == 0)
        r = allow_folder(&landlock, CLERK_HOST_FD, rights & WRITES_HOST ? WRITES : READS);
    return r < 0 ? error_system(err, -r, "add a Landlock rule") : landlock_enforce(&landlock, err);
}

int confine(unsigned rights, struct error *err)
{
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_system(err, errno, "give up privilege");
    return apply_landlock(rights, err) < 0 ? -err->code : apply_seccomp(rights & RUNS_DIFF, err);
}
