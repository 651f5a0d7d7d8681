/* The survey of the caller's files (helper/survey/) reads what a tool may have written. So it runs
 * in a process of its own, the scout, which can read as the caller and do nothing else. It has
 * ended before the tool starts. */

#include "helper/survey/files.h"
#include "helper/survey/survey.h"
#include "lib/base/landlock.h"
#include "worker/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SURVEY_MAX (64 * MIB)

#if defined(__x86_64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#define SYS_read_link SYS_readlink
#elif defined(__aarch64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#define SYS_read_link SYS_readlinkat
#endif

static int filter_calls(void)
{
    static const unsigned allowed[] = {
        SYS_newfstatat, SYS_openat2,      SYS_close,         SYS_getdents64, SYS_statx,
        SYS_fstat,      SYS_fstatfs,      SYS_openat,        SYS_pread64,    SYS_readlinkat,
        SYS_fcntl,      SYS_lgetxattr,    SYS_read_link,     SYS_geteuid,    SYS_brk,
        SYS_mmap,       SYS_munmap,       SYS_mremap,        SYS_write,      SYS_exit_group,
        SYS_sendmsg,    SYS_memfd_create, SYS_clock_gettime, SYS_lseek,      SYS_clock_nanosleep,
    };
    struct sock_filter code[ARRAY_LEN(allowed) + 6] = {
        /* Spares the kernel from working out every number's verdict ahead, for so short a life. */
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCHITECTURE, 0, ARRAY_LEN(allowed) + 1),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        [ARRAY_LEN(allowed) + 4] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    for (size_t i = 0; i < ARRAY_LEN(allowed); i++)
        code[4 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, allowed[i],
                                                   ARRAY_LEN(allowed) - i, 0);
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0,
                        &(struct sock_fprog){ ARRAY_LEN(code), code });
}

/* Root's right to read every file comes with another uid than 0. */
static int confine(const struct jail *jail, int root, int link, struct error *err)
{
    struct credentials scout = caller_credentials(jail);
    struct landlock landlock;

    if (jail->spec.caller.acts_as_owner)
        scout.real_uid = scout.uid = scout.gid = jail->own_uid;
    scout.for_good = true;
    if (credentials_become_root(err) < 0)
        return -err->code;
    if (fchdir(root) < 0 || chroot(".") < 0 || close_range(0, 2, 0) < 0 ||
        close_all_but(&link, 1) < 0)
        return error_system(err, errno, "enter the caller's root folder");
    if (credentials_become(&scout, err) < 0 || landlock_init(&landlock, err) < 0)
        return -err->code;
    int r = landlock_allow(&landlock, "/", LANDLOCK_READ_FILE | LANDLOCK_READ_DIR);
    if (r < 0)
        return error_system(err, -r, "add a rule");
    if (landlock_enforce(&landlock, err) < 0)
        return -err->code;
    return filter_calls() < 0 ? error_system(err, errno, "attach the scout's filter") : 0;
}

static void scout(const struct jail *jail, int root, int link)
{
    struct findings findings = { 0 };
    struct pack survey = { 0 }, stamps = { 0 };
    struct error err;
    int fd = -1;

    if (confine(jail, root, link, &err) == 0 &&
        survey_host(&jail->spec, &findings, &stamps, &err) == 0) {
        findings_pack(&findings, &survey);
        pack_bytes(&survey, stamps.data, stamps.size);
        if ((fd = sealed_memfd("survey", survey.data, survey.size)) < 0)
            error_system(&err, -fd, "write the survey");
    }
    message_send(link, fd < 0 ? MESSAGE_FAILED : MESSAGE_ENDED, &err, fd < 0 ? sizeof(err) : 0, &fd,
                 1);
    _exit(0);
}

/* Gives a memfd. The kernel reaps the scout, so that its memory does not count as a child's. */
static int send_scout(const struct jail *jail, int root, struct error *err)
{
    struct sigaction unwaited = { .sa_handler = SIG_IGN }, usual;
    AUTO_MESSAGE struct message report = { 0 };
    struct error said;
    int link[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0 ||
        sigaction(SIGCHLD, &unwaited, &usual) < 0)
        return error_system(err, errno, "prepare the scout");
    pid_t pid = fork();
    if (pid == 0)
        scout(jail, root, link[1]);
    int r = pid < 0 ? -errno : 0;
    close(link[1]);
    if (r == 0)
        r = message_receive_small(link[0], &report);
    close(link[0]);
    if (pid > 0)
        waitpid(pid, NULL, 0);
    sigaction(SIGCHLD, &usual, NULL);

    if (r == 0 && report.type == MESSAGE_FAILED && message_read(&report, &said, sizeof(said)))
        return error_set(err, said.kind == ERROR_FAULT || said.code <= 0 ? EIO : said.code,
                         "%.1000s", said.message);
    if (r < 0 || !message_has_fds(&report, 1))
        return error_system(err, r < 0 ? -r : EBADMSG, "survey the caller's files");
    return fd_take(&report.fds[0]);
}

/* Takes `fd`, which may be a negative errno. */
static int take_survey(struct jail *jail, int fd, struct findings *findings, struct error *err)
{
    size_t size = 0;

    if (fd < 0)
        return fd;
    fd_close(&jail->survey_fd);
    jail->survey_fd = fd;
    AUTO_FREE char *data = read_open_file(fd, SURVEY_MAX, &size);
    struct unpack from = { .at = data, .left = size };
    findings_unpack(&from, findings);
    if (from.bad)
        return error_system(err, EBADMSG, "read the survey");
    jail->stamps.size = 0;
    pack_bytes(&jail->stamps, from.at, from.left);
    return 0;
}

/* A standby checks its survey before it starts, so it may begin with an earlier jail's. */
int scout_ahead(struct jail *jail, int root, struct error *err)
{
    int *earlier = &jail->spec_message.fds[SPEC_FD_SURVEY];
    int fd = jail->made_ahead && *earlier >= 0 ? fd_take(earlier) : send_scout(jail, root, err);

    jail->surveyed_usec = realtime_usec();
    if (take_survey(jail, fd, &jail->findings, err) < 0)
        return -err->code;
    return findings_add_rules(&jail->findings, &jail->spec, err);
}

/* The watch goes from one standby to the next with its survey. It cannot hear of a new mount, or of
 * what another host does to a shared file system. It counts against the uid of all pid 1s, which no
 * tool has. */
int watch_folders(struct jail *jail, struct error *err)
{
    struct credentials init = { .real_uid = jail->init_uid,
                                .uid = jail->init_uid,
                                .gid = jail->gid,
                                .capabilities = CAPABILITY(CAP_DAC_READ_SEARCH) };

    if (!jail->made_ahead || jail->callers_uid || jail->has_submounts)
        return 0;
    if ((jail->watch_fd = fd_take(&jail->spec_message.fds[SPEC_FD_WATCH])) >= 0)
        return 0;
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    if (credentials_become(&init, err) < 0)
        return -err->code;
    jail->watch_fd = stamps_watch(&jail->stamps, jail_stamps_view(jail, root));
    return credentials_become_root(err);
}

/* While a scout runs, the kernel would reap the tool's process too, so that is looked for after. */
bool scout_finds_the_same(struct jail *jail, int root, bool *ret_is_untouched, struct error *err)
{
    AUTO_FINDINGS struct findings findings = { 0 };
    const char *workspace = jail->plan.moved_from ? jail->plan.moved_from : jail->plan.workspace;
    struct jail asked = *jail;

    if (stamps_hold(&jail->stamps, (struct stamps_view){ root, false, workspace, workspace },
                    jail->watch_fd, ret_is_untouched))
        return true;
    jail->watch_fd = -1;       /* it is closed when pid 1 ends, after the receipt */
    *ret_is_untouched = false; /* the new stamps would vouch for what comes meanwhile */
    while (asked.spec.rule_count > 0 &&
           (asked.spec.rules[asked.spec.rule_count - 1].flags & RULE_FOUND))
        asked.spec.rule_count--;
    return take_survey(jail, send_scout(&asked, root, err), &findings, err) == 0 &&
           findings_equal(&findings, &jail->findings) &&
           waitid(P_PID, (id_t)jail->tool, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT) == 0;
}
