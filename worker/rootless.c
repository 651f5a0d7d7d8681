/* What a rootless worker does in place of root's. It is born in a user namespace of its own, where
 * it has every capability, but no id other than its user's. It can enter no namespace that another
 * process has made, so it copies the host's mounts and builds the base view itself. */

#include "proto/platform.h"
#include "worker/base/mounts.h"
#include "worker/steps.h"
#include "worker/template.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int map_own_ids(struct jail *jail, struct error *err)
{
    if (!platform.is_rootless)
        return 0;
    int r = file_write(AT_FDCWD, "/proc/self/setgroups", "deny");
    if (r == 0)
        r = file_write(AT_FDCWD, "/proc/self/uid_map", "%u %u 1", jail->own_uid, jail->own_uid);
    if (r == 0)
        r = file_write(AT_FDCWD, "/proc/self/gid_map", "%u %u 1", jail->own_gid, jail->own_gid);
    return r < 0 ? error_system(err, -r, "map the user into a user namespace") : 0;
}

/* A copy need not follow the host, so it is made only when the launch has come. */
int copy_host_mounts(struct jail *jail, struct error *err)
{
    if (!platform.is_rootless)
        return 0;
    if (enter_network(jail, err) < 0)
        return -err->code;
    poll(&(struct pollfd){ .fd = WORKER_MONITOR_FD, .events = POLLIN }, 1, -1);
    if ((jail->mountinfo_fd = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC)) < 0 ||
        unshare(CLONE_NEWNS) < 0 ||
        (jail->host_root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_system(err, errno, "copy the host's mounts into a user namespace");
    return 0;
}

/* The paths are arguments, which `pkill -f python` in the jail would match. */
int enter_own_view(struct jail *jail, struct error *err)
{
    int r = template_enter(jail->view_paths, err);

    for (char **path = jail->view_paths; *path; path++)
        explicit_bzero(*path, strlen(*path));
    return r;
}

/* The monitor has made sure that the caller sees what the supervisor sees. */
int open_caller_root(const struct jail *jail, int proc_fd)
{
    return platform.is_rootless ? fcntl(jail->host_root_fd, F_DUPFD_CLOEXEC, 0)
                                : openat(proc_fd, "root", O_PATH | O_CLOEXEC);
}

/* A jail with no cgroup of its own shows the supervisor's, whose limits bind it too. Those below
 * that are other programs'. */
int cover_cgroups(int tree, struct error *err)
{
    int fd = openat(tree, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *top = fd < 0 ? NULL : fdopendir(fd);

    for (const struct dirent *entry; top && (errno = 0, entry = readdir(top));) {
        if (entry->d_type != DT_DIR || str_equal(entry->d_name, ".") ||
            str_equal(entry->d_name, ".."))
            continue;
        AUTO_CLOSE int empty = mounts_clone(AT_FDCWD, HIDDEN_FOLDER, MOUNT_ATTR_RDONLY, -1);
        int r = empty < 0 ? empty : mounts_attach(empty, tree, entry->d_name);
        if (r < 0 && r != -ENOENT)
            return error_system(err, -r, "cover a cgroup");
    }
    return errno ? error_system(err, errno, "list the cgroups to cover") : 0;
}

/* These count against RLIMIT_NPROC too, since they have the tool's uid: pid 1 and the stagehand;
 * in a session the keeper, the closer and the resident, and with a stage the one that renews it. */
uint64_t count_own_tasks(const struct jail *jail)
{
    bool is_session = jail->spec.n.is_session, is_staged = jail->spec.stage.verb == STAGE_USE;

    if (!platform.is_rootless)
        return 0;
    return 1U + (jail->plan.layer_count > 0) + (is_session ? 3U + is_staged : 0);
}

/* A job has the resident's ids and Landlock domain. This keeps `pkill` and `kill -9 -1` from ending
 * the session by mistake; a job that means to can find another way. */
int spare_resident(struct jail *jail, struct error *err)
{
    /* clang-format off */
    struct sock_filter code[] = {
        FILTER_LOAD(nr),
        FILTER_IF_EQUAL(SYS_kill, 5, 0),
        FILTER_IF_EQUAL(SYS_tkill, 4, 0),
        FILTER_IF_EQUAL(SYS_tgkill, 3, 0),
        FILTER_IF_EQUAL(SYS_rt_sigqueueinfo, 2, 0),
        FILTER_IF_EQUAL(SYS_rt_tgsigqueueinfo, 1, 0),
        FILTER_IF_EQUAL(SYS_pidfd_open, 0, 5),
        FILTER_LOAD(args[0]),
        FILTER_IF_EQUAL((uint32_t)jail->resident, 2, 0),
        FILTER_IF_EQUAL((uint32_t)-jail->resident, 1, 0),
        FILTER_IF_EQUAL((uint32_t)-1, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    /* clang-format on */
    struct sock_fprog program = { .len = ARRAY_LEN(code), .filter = code };

    if (platform.is_rootless && syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) < 0)
        return error_system(err, errno, "keep signals from the resident");
    return 0;
}
