/* The tool's process, from its birth in the leaf to exec. */

#include "helper/trust/trust.h"
#include "lib/base/landlock.h"
#include "lib/base/layout.h"
#include "proto/platform.h"
#include "worker/base/mounts.h"
#include "worker/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* In its new cgroup namespace the root of this mount is the leaf. Runtimes size themselves by it.
 */
int mount_own_cgroup(struct jail *jail, struct error *err)
{
    AUTO_CLOSE int context = fsopen("cgroup2", FSOPEN_CLOEXEC);
    AUTO_CLOSE int tree = -1;

    if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0 ||
        (tree = fsmount(context, FSMOUNT_CLOEXEC,
                        MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
                            MOUNT_ATTR_NOEXEC)) < 0 ||
        mounts_attach(tree, AT_FDCWD, "/sys/fs/cgroup") < 0)
        return error_system(err, errno, "mount /sys/fs/cgroup");
    return jail->has_cgroup ? 0 : cover_cgroups(tree, err);
}

/* When the host unlinks a protected file, the kernel takes its mount out of every jail. Should the
 * same file come back, only this shows that a waiting jail has lost it. */
int watch_own_mounts(struct jail *jail, struct error *err)
{
    if (!jail->made_ahead)
        return 0;
    close(jail->mountinfo_fd);
    jail->mountinfo_fd = openat(jail->proc_fd, "self/mountinfo", O_RDONLY | O_CLOEXEC);
    return jail->mountinfo_fd < 0 ? error_system(err, errno, "watch the jail's mounts") : 0;
}

int check_own_mounts(struct jail *jail, struct error *err)
{
    struct pollfd mounts = { .fd = jail->mountinfo_fd, .events = POLLPRI };

    if (mounts.fd >= 0 && poll(&mounts, 1, 0) != 0)
        return error_set(err, ESTALE, "the jail's mounts have changed");
    return 0;
}

int start_session(struct jail *jail UNUSED, struct error *err)
{
    sigset_t none;

    sigemptyset(&none);
    if (setsid() < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0)
        return error_system(err, errno, "start a session");
    return 0;
}

static int lower(int resource, rlim_t soft, rlim_t hard)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) < 0)
        return -1;
    limit.rlim_max = MIN(limit.rlim_max, hard);
    limit.rlim_cur = MIN(limit.rlim_max, soft);
    return setrlimit(resource, &limit);
}

int limit_resources(struct jail *jail UNUSED, struct error *err)
{
    /* A core limit of 1 keeps the kernel from starting the host's core_pattern helper too. Raising
     * it from 0 takes CAP_SYS_RESOURCE, which a container may lack. */
    if ((setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 }) < 0 && lower(RLIMIT_CORE, 1, 1) < 0) ||
        lower(RLIMIT_NOFILE, 16384, 65536) < 0 || lower(RLIMIT_STACK, 8 * MIB, RLIM_INFINITY) < 0 ||
        lower(RLIMIT_RTPRIO, 0, 0) < 0 || lower(RLIMIT_NICE, 0, 0) < 0)
        return error_system(err, errno, "set resource limits");
    return 0;
}

/* RLIMIT_NPROC counts by real uid, in each user namespace. */
int limit_tasks(struct jail *jail, struct error *err)
{
    const struct jail_numbers *n = &jail->spec.n;
    uint64_t most = n->tasks + count_own_tasks(jail);

    if (n->watch_tasks && (!jail->callers_uid || platform.is_rootless) &&
        lower(RLIMIT_NPROC, most, most) < 0)
        return error_system(err, errno, "limit the tasks");
    return 0;
}

/* A session's resident has pid 1's real uid, so that no job can signal or trace it. It saves the
 * uid that owns the cgroups, in order to fork into them. */
int drop_tool_privilege(struct jail *jail, struct error *err)
{
    struct credentials tool = jail_credentials(jail);

    if (jail->spec.n.is_session) {
        tool.real_uid = jail->init_uid;
        tool.saved_uid = jail->cgroup_owner;
    }
    tool.for_good = true;
    return credentials_become(&tool, err);
}

int enforce_landlock(struct jail *jail, struct error *err)
{
    static const struct {
        const char *path;
        uint64_t rights;
    } fixed[] = {
        { "/", LANDLOCK_READ_DIR },
        { "/dev",
          LANDLOCK_READ_FILE | LANDLOCK_WRITE_FILE | LANDLOCK_TRUNCATE | LANDLOCK_IOCTL_DEV },
        { "/proc", LANDLOCK_READ_FILE | LANDLOCK_WRITE_FILE | LANDLOCK_TRUNCATE },
        { SCRATCH "/passwd", LANDLOCK_READ },
        { SCRATCH "/group", LANDLOCK_READ },
        { SCRATCH "/tmp", LANDLOCK_WRITE },
        { SCRATCH "/var-tmp", LANDLOCK_WRITE },
        { SCRATCH "/shm", LANDLOCK_WRITE },
        { JAIL_HOME, LANDLOCK_WRITE },
        { JAIL_TRUST, LANDLOCK_WRITE },
        { JAIL_GIT, LANDLOCK_READ },
        { JAIL_COPIES, LANDLOCK_WRITE },
        /* mq_open goes by a mount of the kernel's own, which has no /dev above it. */
        { "/dev/mqueue", LANDLOCK_READ_FILE | LANDLOCK_WRITE_FILE | LANDLOCK_REMOVE_FILE },
    };
    struct landlock landlock;
    int r = 0;

    if (landlock_init(&landlock, err) < 0)
        return -err->code;
    for (size_t i = 0; i < ARRAY_LEN(fixed) && r == 0; i++)
        r = landlock_allow(&landlock, fixed[i].path, fixed[i].rights);
    for (size_t i = 0; i < jail->view.count && r == 0; i++)
        r = landlock_allow(&landlock, jail->view.items[i], LANDLOCK_READ);
    for (size_t i = 0; i < jail->plan.count && r == 0; i++) {
        const struct place *place = &jail->plan.places[i];
        uint64_t rights = place->access == ACCESS_WRITE ? LANDLOCK_WRITE : LANDLOCK_READ;
        if (place->layer) /* a rule on the host's folder would not hold for the overlay */
            r = landlock_allow(&landlock, place->at.path, rights);
        else if (place->access != ACCESS_NONE && !S_ISLNK(place->at.mode))
            r = landlock_allow_fd(&landlock, place->at.fd, rights);
    }
    return r < 0 ? error_system(err, -r, "add a rule") : landlock_enforce(&landlock, err);
}

/* In a staged session, renew_resident does it for each overlay. */
int apply_landlock(struct jail *jail, struct error *err)
{
    return jail->spec.n.is_session && jail->spec.stage.verb == STAGE_USE
               ? 0
               : enforce_landlock(jail, err);
}

/* Close-on-exec is too late for the host's folders: the call's cwd and program could name them as
 * /proc/self/fd/N. */
int close_descriptors(struct jail *jail, struct error *err)
{
    const int kept[] = { WORKER_CONTROL_FD, jail->link_fd, jail->mountinfo_fd,
                         jail->spec_message.fds[SPEC_FD_FILTER],
                         jail->spec_message.fds[SPEC_FD_ROOT_GROUP_FILTER] };
    int r = close_all_but(kept, ARRAY_LEN(kept));

    if (r < 0)
        return error_system(err, -r, "close the worker's descriptors");
    if (close_range(3, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return error_system(err, errno, "close the rest on exec");
    return 0;
}

/* Made here, a pipe belongs to the tool's uid, and uses up no other's allowance of pipe buffers. */
int make_pipes(struct jail *jail, struct error *err)
{
    for (int i = 0; i < 3; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0 || fcntl(ends[i == 0], F_SETFL, O_NONBLOCK) < 0)
            return error_system(err, errno, "make a pipe");
        jail->tool_pipes[i] = ends[i != 0];
        jail->server_pipes[i] = ends[i == 0];
    }
    return 0;
}

/* Whether a file that the tool makes or owns can belong to group 0 on the host. */
static bool reaches_root_group(const struct jail *jail)
{
    bool reaches = jail->gid == 0;

    for (size_t i = 0; i < jail->spec.caller.group_count; i++)
        reaches |= jail->spec.caller.groups[i] == 0;
    for (size_t i = 0; i < jail->plan.count; i++)
        reaches |= jail->plan.places[i].access == ACCESS_WRITE && jail->plan.places[i].gid == 0;
    return reaches;
}

int apply_seccomp(struct jail *jail, struct error *err)
{
    /* The resident needs clone3, and each of its jobs takes that away again. */
    static const struct sock_filter for_resident[] = { FILTER_CLONE3(SECCOMP_RET_ALLOW) };
    static struct sock_filter code[BPF_MAXINSNS + ARRAY_LEN(for_resident)];
    size_t ahead = jail->spec.n.is_session ? ARRAY_LEN(for_resident) : 0;
    int source = jail->spec_message
                     .fds[reaches_root_group(jail) ? SPEC_FD_ROOT_GROUP_FILTER : SPEC_FD_FILTER];
    struct confinement confinement = { .landlock_abi = landlock_abi(),
                                       .callers_uid = jail->callers_uid,
                                       .stage_bytes = jail->stage_bytes };
    ssize_t size =
        pread(source, code + ahead, BPF_MAXINSNS * sizeof(code[0]), jail->spec.n.filter_offset);

    if (size < 0)
        return error_system(err, errno, "read the filter");
    memcpy(code, for_resident, ahead * sizeof(code[0]));
    struct sock_fprog program = { .len = (unsigned short)(ahead + (size_t)size / sizeof(code[0])),
                                  .filter = code };
    AUTO_CLOSE int listener = (int)syscall(
        SYS_seccomp, SECCOMP_SET_MODE_FILTER,
        SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &program);
    if (listener < 0)
        return error_system(err, errno, "attach the filter");
    const int *pipes = jail->server_pipes;
    int fds[] = { pipes[0], pipes[1], pipes[2], [CONFINED_FD_LISTENER] = listener };
    int r = message_send(WORKER_CONTROL_FD, MESSAGE_CONFINED, &confinement, sizeof(confinement),
                         fds, ARRAY_LEN(fds));
    return r < 0 ? error_system(err, -r, "hand the listener over") : 0;
}

int await_command(struct jail *jail, struct error *err)
{
    int r = message_receive(jail->link_fd, &jail->start);

    if (r < 0)
        return error_system(err, -r, "receive the command");
    return command_spec_unpack(jail->start.body, jail->start.size, &jail->command, err);
}

static int open_terminal(struct jail *jail)
{
    struct winsize size = { .ws_row = (unsigned short)jail->command.n.rows,
                            .ws_col = (unsigned short)jail->command.n.columns };
    AUTO_CLOSE int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    AUTO_CLOSE int terminal = -1;

    if (master < 0 || unlockpt(master) < 0 || ioctl(master, TIOCSWINSZ, &size) < 0 ||
        (terminal = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
        ioctl(terminal, TIOCSCTTY, 0) < 0 ||
        message_send(WORKER_CONTROL_FD, MESSAGE_TERMINAL, NULL, 0, (int[]){ master, master }, 2) <
            0)
        return -1;
    return fd_take(&terminal);
}

int connect_streams(struct jail *jail, struct error *err)
{
    AUTO_CLOSE int otherwise =
        jail->command.n.rows ? open_terminal(jail) : open("/dev/null", O_RDWR | O_CLOEXEC);

    if (otherwise < 0)
        return error_system(err, errno, "open %s",
                            jail->command.n.rows ? "a terminal" : "/dev/null");
    for (int i = 0; i < 3; i++) {
        int fd = jail->command.n.piped[i] ? jail->tool_pipes[i] : jail->start.fds[i];
        if (dup2(fd >= 0 ? fd : otherwise, i) < 0)
            return error_system(err, errno, "connect stream %d", i);
    }
    return 0;
}

static int refuse_folder(const char *path, struct error *err)
{
    int code = errno == EIO || errno == ENOMEM ? EIO : EINVAL;

    return error_set(err, code, "cwd: cannot enter %s in the jail: %s", path,
                     strerrordesc_np(errno));
}

int enter_workspace(struct jail *jail, struct error *err)
{
    const struct mount_plan *plan = &jail->plan;
    const char *start = plan->workspace ? plan->workspace : plan->home ? plan->home : JAIL_HOME;

    if (chdir(start) < 0)
        return refuse_folder(start, err);
    if (!str_equal(jail->command.cwd, ".") && chdir(jail->command.cwd) < 0)
        return refuse_folder(jail->command.cwd, err);
    return 0;
}

int announce(struct jail *jail UNUSED, struct error *err)
{
    int r = message_send(WORKER_CONTROL_FD, MESSAGE_EXECUTING, NULL, 0, NULL, 0);

    return r < 0 ? error_system(err, -r, "announce the start") : 0;
}

/* Without the authority its TLS to the proxy fails, and the command may need none. */
int add_trust(struct jail *jail, struct error *err)
{
    if (jail->command.n.trusts_proxy && trust_proxy(&jail->command.env, err) < 0)
        dprintf(STDERR_FILENO, "tooljail: this command will not trust the proxy's authority: %s\n",
                err->message);
    return 0;
}

int execute(struct jail *jail, struct error *err)
{
    umask(jail->command.n.umask);
    environ = jail->command.env.items; /* execvp searches this PATH */
    execvp(jail->command.argv.items[0], jail->command.argv.items);
    return error_set(err, errno, "%s", strerrordesc_np(errno));
}
