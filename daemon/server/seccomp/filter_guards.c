#include "daemon/server/seccomp/filter_guards.h"

#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/random.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define IOCTL_TYPE (_IOC_TYPEMASK << _IOC_TYPESHIFT)

#ifndef F_SETDELEG
#define F_SETDELEG 1040 /* newer than most headers */
#endif

/* Each file system has requests of its own, and they know nothing of a jail's mounts: a Btrfs
 * snapshot, for one, is a copy of the workspace in which nothing is hidden. */
int filter_guards_narrow_ioctl(struct syscall_list *list, struct error *err)
{
    static const struct {
        uint32_t mask, value;
    } requests[] = {
        { IOCTL_TYPE, TCGETS & IOCTL_TYPE },      /* terminals, and FIONREAD and its like */
        { IOCTL_TYPE, SIOCGIFCONF & IOCTL_TYPE }, /* sockets */
        { UINT32_MAX, FICLONE },
        { UINT32_MAX, FICLONERANGE },
        { UINT32_MAX, FS_IOC_FIEMAP },
        { UINT32_MAX, FIGETBSZ },
        { UINT32_MAX, FS_IOC_GETFLAGS },
        { UINT32_MAX, FS_IOC_GETVERSION },
        { UINT32_MAX, FS_IOC_FSGETXATTR },
        { UINT32_MAX, RNDGETENTCNT },
    };
    struct syscall_rule *plain = syscall_list_plain_rule(list, SCMP_SYS(ioctl));
    int r = 0;

    if (!plain || plain->verb != VERB_ALLOW)
        return 0;
    plain->verb = VERB_FAIL;
    plain->error = ENOTTY;
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(requests); i++) {
        struct syscall_rule rule = { VERB_ALLOW, SCMP_SYS(ioctl), .condition_count = 1 };
        rule.conditions[0] = SCMP_A1(SCMP_CMP_MASKED_EQ, requests[i].mask, requests[i].value);
        r = syscall_list_add(list, &rule, err);
    }
    return r;
}

static void write_mode_guards(FILE *out, unsigned bit)
{
    static const unsigned creating[] = { O_CREAT, O_TMPFILE & ~O_DIRECTORY };

    fprintf(out, "forbid chmod fchmod creat mknod if a1&%u=%u\n", bit, bit);
    fprintf(out, "forbid fchmodat mknodat if a2&%u=%u\n", bit, bit);
    for (size_t i = 0; i < ARRAY_LEN(creating); i++) {
        fprintf(out, "forbid open if a1&%u=%u a2&%u=%u\n", creating[i], creating[i], bit, bit);
        fprintf(out, "forbid openat if a2&%u=%u a3&%u=%u\n", creating[i], creating[i], bit, bit);
    }
}

/* Only a core limit of exactly 1 keeps the kernel from starting the host's core_pattern helper.
 * Programs that turn dumps off expect to succeed, so a change is ignored (error 0) unless it asks
 * for the old value too. Pointers are compared whole, which a list cannot express. */
static int add_core_guards(struct syscall_list *list, struct error *err)
{
    const struct scmp_arg_cmp core = SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, RLIMIT_CORE),
                              sets = SCMP_A2(SCMP_CMP_NE, 0);
    const struct syscall_rule rules[] = {
        { VERB_FAIL,
          SCMP_SYS(setrlimit),
          0,
          1,
          { SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, RLIMIT_CORE) } },
        { VERB_FAIL, SCMP_SYS(prlimit64), 0, 3, { core, sets, SCMP_A3(SCMP_CMP_EQ, 0) } },
        { VERB_FAIL, SCMP_SYS(prlimit64), EPERM, 3, { core, sets, SCMP_A3(SCMP_CMP_NE, 0) } },
    };
    int r = 0;

    for (size_t i = 0; r == 0 && i < ARRAY_LEN(rules); i++)
        r = syscall_list_add(list, &rules[i], err);
    return r;
}

/* Pid 1 and its helpers have the tool's ids, and a limit could end them before their last look. */
static int add_rootless_guard(struct syscall_list *list, struct error *err)
{
    struct syscall_rule rule = { VERB_FAIL, SCMP_SYS(prlimit64), EPERM, .condition_count = 2 };

    rule.conditions[0] = SCMP_A0(SCMP_CMP_NE, 0);
    rule.conditions[1] = SCMP_A2(SCMP_CMP_NE, 0);
    return syscall_list_add(list, &rule, err);
}

int filter_guards_add(struct syscall_list *list, unsigned mode_bit, struct error *err)
{
    static const unsigned namespaces[] = { CLONE_NEWNS,  CLONE_NEWCGROUP, CLONE_NEWUTS,
                                           CLONE_NEWIPC, CLONE_NEWUSER,   CLONE_NEWPID,
                                           CLONE_NEWNET };
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = must(open_memstream(&text, &size));

    /* New files belong to the caller, so a setuid file would carry the caller's rights. */
    write_mode_guards(out, mode_bit);
    for (size_t i = 0; i < ARRAY_LEN(namespaces); i++)
        fprintf(out, "forbid clone unshare if a0&%u=%u\n", namespaces[i], namespaces[i]);
    fprintf(out, "forbid unshare if a0&%u=%u\n", CLONE_NEWTIME, CLONE_NEWTIME);
    fprintf(out, "forbid setns\n");
    /* Typing into a terminal. */
    fprintf(out, "forbid ioctl if a1=%u\n", TIOCSTI);
    fprintf(out, "forbid ioctl if a1=%u\n", TIOCLINUX);
    /* Whoever else opens the file would wait for the tool, even in a read-only grant. */
    fprintf(out, "forbid fcntl if a1=%d\n", F_SETLEASE);
    fprintf(out, "forbid fcntl if a1=%d\n", F_SETDELEG);
    /* A listener of the tool's own could answer for forbidden calls. */
    fprintf(out, "forbid seccomp if a1&%lu=%lu\n", SECCOMP_FILTER_FLAG_NEW_LISTENER,
            SECCOMP_FILTER_FLAG_NEW_LISTENER);
    /* These would get round the rules above. Programs fall back to the older calls. */
    fprintf(out, "fail ENOSYS clone3 openat2 fchmodat2\n");
    fprintf(out, "fail ENOSYS io_uring_setup io_uring_enter io_uring_register\n");
    if (platform.is_rootless) /* pid 1's disk priority, by itself and by user */
        fprintf(out, "fail EPERM ioprio_set if a1=1\nfail EPERM ioprio_set if a0=3\n");
    fclose(out);
    int r = syscall_list_parse(list, &(struct list_sources){ 0 }, "guards", must(text), err);
    if (r == 0 && platform.is_rootless)
        r = add_rootless_guard(list, err);
    return r < 0 ? r : add_core_guards(list, err);
}

/* The watchdog cannot see the memfds of a process that has made itself non-dumpable. Agents that
 * hold keys do that and expect to succeed, so it is ignored (error 0). */
int filter_guards_add_for_watchdog(struct syscall_list *list, struct error *err)
{
    struct syscall_rule rule = { VERB_FAIL, SCMP_SYS(prctl), .condition_count = 2 };

    rule.conditions[0] = SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, PR_SET_DUMPABLE);
    rule.conditions[1] = SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, 0);
    return syscall_list_add(list, &rule, err);
}
