/* Attaches the emitted programs in forked children. No one listens there, so a forbidden call would
 * look like an unknown one: the copy that is attached gives a mark in place of each verdict. That
 * also means that no probed call is carried out. */
#include "daemon/server/seccomp/filter.h"
#include "lib/policy/syscall_list.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/btrfs.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define HIGH (UINT64_C(1) << 32)
enum { ALLOWED = 1001, FORBIDDEN, KILLED };

struct probe {
    long call;
    uint64_t a[4];
    int expected;
};

static char folder[] = "/tmp/tooljail-filter-XXXXXX";
static struct filter_set shipped;

static void attach_marked(int fd)
{
    static struct sock_filter code[BPF_MAXINSNS];
    struct sock_fprog program = { (unsigned short)(pread(fd, code, sizeof(code), 0) / 8), code };

    for (size_t i = 0; i < program.len; i++) {
        if (code[i].code == (BPF_RET | BPF_K) && code[i].k == SECCOMP_RET_ALLOW)
            code[i].k = SECCOMP_RET_ERRNO | ALLOWED;
        if (code[i].code == (BPF_RET | BPF_K) && code[i].k == SECCOMP_RET_USER_NOTIF)
            code[i].k = SECCOMP_RET_ERRNO | FORBIDDEN;
    }
    if (signal(SIGILL, SIG_DFL) == SIG_ERR || signal(SIGTRAP, SIG_DFL) == SIG_ERR ||
        signal(SIGSYS, SIG_DFL) == SIG_ERR || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) < 0)
        _exit(1);
}

static void check(int fd, const struct probe *probes, size_t count)
{
    size_t size = count * sizeof(int);
    volatile int *got = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int status = 0;
    pid_t child = fork();

    if (child == 0) {
        attach_marked(fd);
        for (size_t i = 0; i < count; i++) {
            const uint64_t *a = probes[i].a;
            got[i] = KILLED;
            got[i] = syscall(probes[i].call, a[0], a[1], a[2], a[3], 0, 0) < 0 ? errno : 0;
        }
        __builtin_trap(); /* it cannot exit */
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
    assert_int_equal(WTERMSIG(status) == SIGSYS, probes[count - 1].expected == KILLED);
    for (size_t i = 0; i < count; i++)
        if (got[i] != probes[i].expected)
            fail_msg("probe %zu, call %ld: got %d, expected %d", i, probes[i].call, got[i],
                     probes[i].expected);
    munmap((void *)got, size);
}

static const struct filter *find(const struct filter_set *set, const char *name)
{
    struct error err;
    const struct filter *filter = filter_set_find(set, name, &err);

    assert_non_null(filter);
    return filter;
}

/* Loads the shipped lists and "own". The first folder need not be root's, so that one is ours. */
static int load_own(const char *text, struct filter_set *set, struct error *err)
{
    AUTO_FREE char *path = must_printf("%s/syscalls/own.list", folder);
    char *folders[] = { folder, NULL };
    FILE *file = must(fopen(path, "we"));

    fputs(text, file);
    fclose(file);
    return filter_set_load(&(struct strv){ folders, 1 }, set, err);
}

static void check_guards(const struct filter *filter)
{
    static const struct probe probes[] = {
        { SYS_fchmod, { 0, 0755 }, ALLOWED },
        { SYS_fchmod, { 0, 04755 }, FORBIDDEN },
        { SYS_fchmod, { 0, HIGH | 04755 }, FORBIDDEN },
        { SYS_fchmodat, { 0, 0, 01777 }, ALLOWED },
        { SYS_fchmodat, { 0, 0, 04000 }, FORBIDDEN },
        { SYS_mknodat, { 0, 0, S_IFREG | 0644 }, ALLOWED },
        { SYS_mknodat, { 0, 0, S_IFREG | 04644 }, FORBIDDEN },
        { SYS_openat, { 0, 0, O_CREAT, 0777 }, ALLOWED },
        { SYS_openat, { 0, 0, O_DIRECTORY, 07777 }, ALLOWED }, /* the mode is unused */
        { SYS_openat, { 0, 0, HIGH | O_CREAT | O_RDWR, HIGH | 04777 }, FORBIDDEN },
        { SYS_openat, { 0, 0, O_TMPFILE | O_RDWR, 04777 }, FORBIDDEN },
#ifdef SYS_open
        { SYS_open, { 0, O_CREAT, 0777 }, ALLOWED },
        { SYS_open, { 0, O_CREAT, 04777 }, FORBIDDEN },
        { SYS_open, { 0, O_TMPFILE, 04777 }, FORBIDDEN },
        { SYS_creat, { 0, 04777 }, FORBIDDEN },
        { SYS_chmod, { 0, 04777 }, FORBIDDEN },
        { SYS_mknod, { 0, 04777 }, FORBIDDEN },
#endif
        { SYS_clone, { CLONE_VM | CLONE_THREAD | CLONE_SIGHAND }, ALLOWED },
        { SYS_unshare, { CLONE_FS }, ALLOWED },
        { SYS_unshare, { CLONE_NEWTIME }, FORBIDDEN },
        { SYS_setns, { 0 }, FORBIDDEN },
        { SYS_ioctl, { 0, TCGETS }, ALLOWED },
        { SYS_ioctl, { 0, FIONREAD }, ALLOWED },
        { SYS_ioctl, { 0, SIOCGIFFLAGS }, ALLOWED },
        { SYS_ioctl, { 0, FICLONE }, ALLOWED },
        { SYS_ioctl, { 0, BTRFS_IOC_SNAP_CREATE_V2 }, ENOTTY },
        { SYS_ioctl, { 0, HIGH | BTRFS_IOC_SNAP_CREATE }, ENOTTY },
        { SYS_ioctl, { 0, FIFREEZE }, ENOTTY },
        { SYS_ioctl, { 0, FS_IOC_SETVERSION }, ENOTTY },
        { SYS_ioctl, { 0, TIOCSTI }, FORBIDDEN },
        { SYS_ioctl, { 0, HIGH | TIOCSTI }, FORBIDDEN },
        { SYS_ioctl, { 0, HIGH | TIOCLINUX }, FORBIDDEN },
        { SYS_fcntl, { 0, F_SETLK }, ALLOWED },
        { SYS_fcntl, { 0, F_GETLEASE }, ALLOWED },
        { SYS_fcntl, { 0, F_SETLEASE, F_RDLCK }, FORBIDDEN },
        { SYS_fcntl, { 0, HIGH | F_SETLEASE, F_WRLCK }, FORBIDDEN },
        { SYS_fcntl, { 0, 1040 }, FORBIDDEN }, /* F_SETDELEG */
        { SYS_seccomp, { SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC }, ALLOWED },
        { SYS_seccomp, { SECCOMP_SET_MODE_FILTER, HIGH | 9 }, FORBIDDEN },
        { SYS_setrlimit, { RLIMIT_NOFILE, 8 }, ALLOWED },
        { SYS_setrlimit, { HIGH | RLIMIT_CORE, 8 }, 0 },
        { SYS_prlimit64, { 0, RLIMIT_NOFILE, 8, 8 }, ALLOWED },
        { SYS_prlimit64, { 0, RLIMIT_CORE, 0, 8 }, ALLOWED },
        { SYS_prlimit64, { 0, RLIMIT_CORE, 0, 0 }, ALLOWED },
        { SYS_prlimit64, { 0, RLIMIT_CORE, 8, 0 }, 0 },
        { SYS_prlimit64, { 7, HIGH | RLIMIT_CORE, HIGH, 0 }, 0 },
        { SYS_prlimit64, { 0, RLIMIT_CORE, 8, 8 }, EPERM },
        { SYS_prlimit64, { 0, RLIMIT_CORE, 8, HIGH }, EPERM },
        { SYS_prlimit64, { 0, RLIMIT_CORE, HIGH, 8 }, EPERM },
        { SYS_prlimit64, { 0, RLIMIT_CORE, HIGH, HIGH }, EPERM },
        { SYS_clone3, { 0 }, ENOSYS },
        { SYS_openat2, { 0 }, ENOSYS },
        { 452, { 0 }, ENOSYS }, /* fchmodat2 */
        { SYS_io_uring_setup, { 0 }, ENOSYS },
        { SYS_io_uring_enter, { 0 }, ENOSYS },
        { SYS_io_uring_register, { 0 }, ENOSYS },
#ifdef __x86_64__
        { 0x40000000 | SYS_getpid, { 0 }, KILLED }, /* x32 */
#endif
    };
    static const uint64_t namespaces = 0x7e020000;

    check(filter->program_fd, probes, ARRAY_LEN(probes));
    check(filter->root_group_program_fd, probes, ARRAY_LEN(probes));
    for (uint64_t bit = 1 << 8; bit < HIGH; bit <<= 1) {
        int expected = bit & namespaces ? FORBIDDEN : ALLOWED;
        struct probe flags[] = { { SYS_clone, { HIGH | bit }, expected },
                                 { SYS_unshare, { bit }, expected } };
        check(filter->program_fd, flags, ARRAY_LEN(flags));
    }
    check(filter->program_fd, &(struct probe){ SYS_fchmod, { 0, 02755 }, ALLOWED }, 1);
    check(filter->root_group_program_fd, &(struct probe){ SYS_fchmod, { 0, 02755 }, FORBIDDEN }, 1);
    check(filter->root_group_program_fd,
          &(struct probe){ SYS_openat, { 0, 0, O_CREAT, 02755 }, FORBIDDEN }, 1);
}

static void guards_hold_in_shipped_lists(UNUSED void **state)
{
    check_guards(find(&shipped, "default"));
    check_guards(find(&shipped, "strict"));
}

static void no_list_lifts_a_guard(UNUSED void **state)
{
    struct filter_set set;
    struct error err;

    assert_int_equal(
        load_own("include base\nallow ioctl fchmod openat clone unshare setns seccomp\n"
                 "allow clone3 openat2 fchmodat2 io_uring_setup\n"
                 "allow io_uring_enter ioctl if a1=0x5412\nallow mount",
                 &set, &err),
        0);
    check_guards(find(&set, "own"));
    check(find(&set, "own")->program_fd, &(struct probe){ SYS_mount, { 0 }, ALLOWED }, 1);
    filter_set_done(&set);
}

static void a_list_may_allow_one_more_ioctl(UNUSED void **state)
{
    static const struct probe probes[] = {
        { SYS_ioctl, { 0, FIDEDUPERANGE }, ALLOWED },
        { SYS_ioctl, { 0, BTRFS_IOC_SNAP_CREATE }, ENOTTY },
    };
    struct filter_set set;
    struct error err;

    assert_int_equal(load_own("include base\nallow ioctl if a1=0xc0189436", &set, &err), 0);
    check(find(&set, "own")->program_fd, probes, ARRAY_LEN(probes));
    filter_set_done(&set);
}

static int default_socket_verdict(int family, int type, int protocol)
{
    bool tcp = type == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP);
    bool udp = type == SOCK_DGRAM && (protocol == 0 || protocol == IPPROTO_UDP);

    if (family == AF_INET || family == AF_INET6)
        return tcp || udp ? ALLOWED : FORBIDDEN;
    return family == AF_UNIX || (family == AF_NETLINK && protocol == 0) ? ALLOWED : FORBIDDEN;
}

static void every_kind_of_socket(UNUSED void **state)
{
    static const int protocols[] = { 0, 1, 6, 9, 17, 132, 262 };
    static struct probe open[48 * 16 * 7], strict[48 * 16 * 7];

    for (size_t i = 0; i < ARRAY_LEN(open); i++) {
        int family = (int)i % 48, type = (int)i / 48 % 16, protocol = protocols[i / 48 / 16];
        open[i] = (struct probe){ SYS_socket,
                                  { HIGH | family, SOCK_CLOEXEC | type, HIGH | protocol },
                                  default_socket_verdict(family, type, protocol) };
        strict[i] = open[i];
        strict[i].expected = family == AF_UNIX || family == AF_NETLINK ? EACCES : FORBIDDEN;
    }
    check(find(&shipped, "default")->program_fd, open, ARRAY_LEN(open));
    check(find(&shipped, "strict")->program_fd, strict, ARRAY_LEN(strict));
}

static void shipped_lists_differ_as_documented(UNUSED void **state)
{
    static const struct probe open[] = {
        { SYS_ptrace, { 0 }, ALLOWED },
        { SYS_shmget, { 0 }, ALLOWED },
        { SYS_keyctl, { 0 }, FORBIDDEN },
        { SYS_bpf, { 0 }, FORBIDDEN },
        { SYS_mount, { 0 }, FORBIDDEN },
        { SYS_ioctl, { 0, TIOCSETD }, FORBIDDEN },
        { SYS_ioctl, { 0, FS_IOC_GETFLAGS }, ALLOWED },
        { SYS_ioctl, { 0, FS_IOC_SETFLAGS }, FORBIDDEN },
        { SYS_ioctl, { 0, FS_IOC_FSSETXATTR }, FORBIDDEN },
    };
    static const struct probe tight[] = {
        { SYS_socketpair, { AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC }, ALLOWED },
        { SYS_socketpair, { AF_UNIX, SOCK_DGRAM }, EACCES },
        { SYS_bind, { 0 }, EACCES },
        { SYS_ptrace, { 0 }, FORBIDDEN },
    };
    const struct filter *roomy = find(&shipped, "default"), *strict = find(&shipped, "strict");
    struct error err;

    check(roomy->program_fd, open, ARRAY_LEN(open));
    check(strict->program_fd, tight, ARRAY_LEN(tight));
    assert_true(roomy->has_sockets && !roomy->has_fatal);
    assert_true(!strict->has_sockets && strict->has_fatal && !strict->fatal[SYS_mount]);
    assert_true(strict->fatal[SYS_socket] && strict->fatal[SYS_ptrace] && strict->fatal[SYS_clone]);
    assert_int_equal(write(roomy->program_fd, "x", 1), -1);
    assert_null(filter_set_find(&shipped, "base", &err));
    assert_null(filter_set_find(&shipped, "strcit", &err));
    assert_non_null(strstr(err.message, "did you mean \"strict\""));
}

/* Holds the program against a plain list, for every number. */
static void every_number_gets_its_verdict(UNUSED void **state)
{
    static struct probe probes[FILTER_CALLS_MAX];
    struct syscall_list list = { 0 };
    char text[16384];
    struct filter_set set;
    struct error err;
    size_t count = 0;

    assert_true(file_read(AT_FDCWD, SOURCE_DIR "/policies/syscalls/base.list", text, 16384) > 0);
    assert_int_equal(syscall_list_parse(&list, &(struct list_sources){ 0 }, "base", text, &err), 0);
    for (int call = 0; call < FILTER_CALLS_MAX; call++) {
        if (call == 335 || call == 336) /* uretprobe and uprobe bypass seccomp */
            continue;
        probes[count] = (struct probe){ call, { 0 }, call == SYS_setns ? FORBIDDEN : ENOSYS };
        for (const struct syscall_rule *rule = list.rules; rule < list.rules + list.count; rule++) {
            int verdicts[] = { ALLOWED, rule->error, FORBIDDEN };
            if (rule->call == call && (!rule->condition_count || !rule->conditions[0].datum_b))
                probes[count].expected = verdicts[rule->verb];
        }
        if (call == SYS_ioctl) /* 0 is no request of ordinary work */
            probes[count].expected = ENOTTY;
        count++;
    }
    assert_int_equal(load_own("include base", &set, &err), 0);
    check(find(&set, "own")->program_fd, probes, count);
    filter_set_done(&set);
    syscall_list_done(&list);
}

/* The jumps over ranges must land right whatever the count of ranges. */
static void random_lists_get_their_verdicts(UNUSED void **state)
{
    static const char *const verbs[] = { "allow", "forbid", "fail ENOSYS", "fail EDOM" };
    static const int verdicts[] = { ALLOWED, FORBIDDEN, ENOSYS, EDOM };
    static struct probe probes[64];
    unsigned short seed[3] = { 1 };

    for (size_t changes = 0; changes < 60; changes++) {
        AUTO_FREE char *text = must_strdup("include default\n");
        struct filter_set set;
        struct error err;
        size_t count = 0;

        for (int call = SYS_getuid; count < changes; call++) {
            AUTO_FREE char *before = text;
            AUTO_FREE char *name = filter_call_name(call);
            size_t verb = (size_t)nrand48(seed) % ARRAY_LEN(verbs);
            bool usable = !strstr("mknod brk munmap mmap clone execve sendmsg recvmsg", name) &&
                          syscall_number(name) >= 0;
            text =
                usable ? must_printf("%s%s %s\n", before, verbs[verb], name) : must_strdup(before);
            if (usable)
                probes[count++] = (struct probe){ call, { 0 }, verdicts[verb] };
        }
        probes[count++] = (struct probe){ SYS_getrandom, { 0 }, ALLOWED };
        probes[count++] = (struct probe){ FILTER_CALLS_MAX, { 0 }, ENOSYS };
        assert_int_equal(load_own(text, &set, &err), 0);
        check(find(&set, "own")->program_fd, probes, count);
        filter_set_done(&set);
    }
}

static void later_rules_narrow_and_widen(UNUSED void **state)
{
    static const struct probe probes[] = {
        { SYS_ptrace, { 0 }, FORBIDDEN },
        { SYS_keyctl, { 0 }, ALLOWED },
        { SYS_socket, { AF_UNIX, SOCK_STREAM }, ALLOWED },
        { SYS_socket, { AF_INET6, SOCK_STREAM }, EAFNOSUPPORT },
        { SYS_socket, { AF_INET, SOCK_DGRAM }, FORBIDDEN },
        { SYS_vmsplice, { 0 }, FORBIDDEN },
    };
    struct filter_set set;
    struct error err;

    assert_int_equal(
        load_own("\xef\xbb\xbfinclude default\r\nforbid ptrace # no\r\n\tallow keyctl\n"
                 "fail EAFNOSUPPORT socket if a0=10\nforbid socket if a1&0xf=2\n"
                 "fatal vmsplice",
                 &set, &err),
        0);
    check(find(&set, "own")->program_fd, probes, ARRAY_LEN(probes));
    filter_set_done(&set);
    assert_int_equal(load_own("include strict\nallow socketpair if a1&0xf=2", &set, &err), 0);
    assert_true(find(&set, "own")->has_sockets);
    filter_set_done(&set);
}

static void bad_lists_are_refused(UNUSED void **state)
{
    static const char *const cases[][2] = {
        { "\nalow read", "own.list:2: unknown rule \"alow\"; did you mean \"allow\"?" },
        { "allow opnat", "did you mean \"openat\"?" },
        { "allow", "names no system call" },
        { "allow read if", "needs a condition" },
        { "allow read if a6=1", "is not a condition" },
        { "allow read if a0=0x100000000", "is not a condition" },
        { "allow read if a0=-1", "is not a condition" },
        { "allow read if a0&1=2", "must cover its value" },
        { "allow read if a0=1 a0=2", "only once" },
        { "fail read", "the name of an error" },
        { "fail", "the name of an error" },
        { "fatal read if a0=1", "takes no" },
        { "include own", "in a circle" },
        { "include bsae", "did you mean \"base\"?" },
        { "include base\nforbid execve", "must allow execve" },
        { "", "must allow sendmsg" },
    };
    struct filter_set set;
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(load_own(cases[i][0], &set, &err), -EINVAL);
        if (!strstr(err.message, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], err.message);
    }
}

static const char *const lists[] = { "base.list", "default.list", "strict.list", "own.list" };

static int set_up(UNUSED void **state)
{
    char *folders[] = { SOURCE_DIR "/policies", NULL };
    struct error err;

    if (!mkdtemp(folder) || chdir(folder) < 0 || mkdir("syscalls", 0755) < 0 || chdir("syscalls"))
        return -1;
    for (size_t i = 0; i < ARRAY_LEN(lists) - 1; i++) {
        AUTO_FREE char *target = must_printf(SOURCE_DIR "/policies/syscalls/%s", lists[i]);
        if (symlink(target, lists[i]) < 0)
            return -1;
    }
    int r = filter_set_load(&(struct strv){ folders, 1 }, &shipped, &err);
    if (r < 0)
        print_error("%s\n", err.message);
    return r;
}

static int tear_down(UNUSED void **state)
{
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        unlink(lists[i]);
    filter_set_done(&shipped);
    return rmdir("../syscalls") | rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(guards_hold_in_shipped_lists),
        cmocka_unit_test(no_list_lifts_a_guard),
        cmocka_unit_test(a_list_may_allow_one_more_ioctl),
        cmocka_unit_test(every_kind_of_socket),
        cmocka_unit_test(shipped_lists_differ_as_documented),
        cmocka_unit_test(every_number_gets_its_verdict),
        cmocka_unit_test(random_lists_get_their_verdicts),
        cmocka_unit_test(later_rules_narrow_and_widen),
        cmocka_unit_test(bad_lists_are_refused),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
