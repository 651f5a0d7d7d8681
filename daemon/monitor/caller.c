#include "daemon/monitor/caller.h"

#include "daemon/monitor/rootless.h"
#include "daemon/monitor/uids.h"
#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/capability.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif

#define FILE_CAPABILITIES (1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER)

/* A command line exits with its receipt, before the jail for its next call is made. */
static struct lasting {
    const char *path;
    int proc_fd;
    uint64_t mounts_id;
} lasting[] = { { .path = "/proc/1" }, { .path = "/proc/self" } };

/* Only a process that is not there is the caller's fault. Anything else, such as a lack of
 * descriptors, is the supervisor's, and worth a retry. */
static int look_failed(struct error *err, int code)
{
    if (code == ENOENT || code == ESRCH)
        return error_set(err, EPERM,
                         "the process that connected has exited, or is in a pid namespace that the "
                         "supervisor cannot see");
    if (code == EXDEV)
        return error_set(err, EPERM,
                         "the process that connected has exited, or its main thread is in another "
                         "network namespace than its socket, which needs Linux 6.5");
    return error_set(err, EIO, "identify the caller: %s", strerrordesc_np(code));
}

/* At least a process that could take that uid. Root may have taken it only to connect. */
static int check_uids(const struct caller *caller)
{
    char status[KIB];
    ssize_t size = file_read(caller->proc_fd, "status", status, sizeof(status));
    char *at = strstr(status, "\nUid:");

    for (int i = 0; at && i < 3; i++) {
        unsigned long uid = strtoul(at + (i == 0 ? 5 : 0), &at, 10);
        if (uid == caller->identity.uid || (uid == 0 && keyed_number(status, "PPid:") > 2))
            return 0;
    }
    return size < 0 ? (int)size : -ESRCH;
}

/* An accepted socket is in the network namespace of the one that connected. So a container's caller
 * cannot pass for a process outside it. Asking takes CAP_NET_ADMIN over that namespace. */
static int check_network(int socket, const struct caller *caller)
{
    AUTO_CLOSE int network = ioctl(socket, SIOCGSKNS);
    struct stat sockets, callers;

    if (network < 0)
        return errno == EPERM || errno == EACCES ? 0 : -errno;
    if (fstat(network, &sockets) < 0 || fstatat(caller->proc_fd, "ns/net", &callers, 0) < 0)
        return errno == EACCES ? -ESRCH : -errno;
    return same_file(&sockets, &callers) ? 0 : -EXDEV;
}

/* The pid in SO_PEERCRED may have passed to another process since the caller connected. */
static int check_same_process(int socket, const struct caller *caller)
{
    AUTO_CLOSE int pidfd = -1;
    socklen_t size = sizeof(pidfd);

    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &size) == 0)
        return poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, 0) == 0 ? 0 : -ESRCH;
    if (errno != ENOPROTOOPT)
        return errno == EINVAL || errno == ENODATA ? -ESRCH : -errno;
    int r = check_uids(caller); /* an older kernel can only rule some processes out */
    return r < 0 ? r : check_network(socket, caller);
}

/* These two return 1, 0 or a negative errno. */

static int is_jailed(const struct caller *caller)
{
    char groups[8 * KIB];
    ssize_t size = file_read(caller->proc_fd, "cgroup", groups, sizeof(groups));

    if (size <= 0)
        return size < 0 ? (int)size : -ESRCH;
    return uids_contain(caller->identity.uid) || fnmatch("*/tooljail-*/calls*", groups, 0) == 0;
}

/* Uid 0 alone gives no right to other users' files. */
static int may_act_as_owner(const struct caller *caller, pid_t pid)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, pid };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    struct stat theirs, ours;

    if (caller->identity.uid != 0)
        return 0;
    if (syscall(SYS_capget, &header, sets) < 0)
        return -errno;
    /* This fails if the process is gone, so `pid` still meant the same one above. */
    if (fstatat(caller->proc_fd, "ns/user", &theirs, 0) < 0 ||
        stat("/proc/self/ns/user", &ours) < 0)
        return -errno;
    return same_file(&theirs, &ours) &&
           (sets[0].effective & FILE_CAPABILITIES) == FILE_CAPABILITIES;
}

static int identify(int socket, struct caller *caller, struct error *err)
{
    struct identity *identity = &caller->identity;
    struct ucred credentials;
    socklen_t size = sizeof(credentials), groups_size = sizeof(identity->groups);

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return look_failed(err, errno);
    identity->uid = credentials.uid;
    identity->gid = credentials.gid;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, identity->groups, &groups_size) < 0)
        return error_set(err, EPERM, "the caller is in more than %d groups", IDENTITY_GROUPS_MAX);
    identity->group_count = groups_size / sizeof(gid_t);
    if (platform.is_rootless && rootless_check_ids(identity, err) < 0)
        return -err->code;
    if (platform.traits.has_one_user && identity->uid != geteuid())
        return error_set(err, EPERM, "an embedded supervisor serves root only");
    if (!platform.is_rootless && uids_is_servers(identity->uid))
        return error_set(err, EPERM, "uid %u is the supervisor's own, and cannot make calls",
                         identity->uid);

    AUTO_FREE char *path = must_printf("/proc/%d", credentials.pid);
    caller->proc_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int r = caller->proc_fd < 0 ? -errno : check_same_process(socket, caller);
    if (r == 0)
        r = is_jailed(caller);
    if (r > 0)
        return error_set(err, EPERM, "a process inside a jail cannot make calls");
    if (r == 0)
        r = may_act_as_owner(caller, credentials.pid);
    identity->acts_as_owner = r > 0;
    if (identity->acts_as_owner)
        identity->group_count = 0; /* root's own groups are not the owner's */
    return r < 0 ? look_failed(err, -r) : 0;
}

/* By its link, so that a hung file system is not asked. */
static bool has_plain_root(int proc_fd)
{
    char path[2];

    return readlinkat(proc_fd, "root", path, sizeof(path)) == 1;
}

void callers_init(void)
{
    struct stat status;

    for (struct lasting *one = lasting; one < lasting + ARRAY_LEN(lasting); one++) {
        one->proc_fd = open(one->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (has_plain_root(one->proc_fd) && fstatat(one->proc_fd, "ns/mnt", &status, 0) == 0)
            one->mounts_id = status.st_ino;
    }
}

int caller_look_at_mounts(struct caller *caller, struct error *err)
{
    struct stat status;

    if (platform.is_rootless) {
        caller->lasting_proc_fd = caller->proc_fd; /* the worker does not look at it */
        return rootless_check_view(caller->proc_fd, err);
    }
    if (fstatat(caller->proc_fd, "ns/mnt", &status, 0) < 0)
        return errno == ENOENT || errno == ESRCH || errno == EACCES
                   ? error_set(err, EPERM, CALLER_HAS_EXITED)
                   : look_failed(err, errno);
    caller->mounts_id = status.st_ino;
    caller->lasting_proc_fd = caller->proc_fd;
    for (size_t i = 0; i < ARRAY_LEN(lasting); i++)
        if (lasting[i].mounts_id == caller->mounts_id && has_plain_root(caller->proc_fd))
            caller->lasting_proc_fd = lasting[i].proc_fd;
    return 0;
}

static void caller_free(void *data)
{
    struct caller *caller = data;

    fd_close(&caller->proc_fd);
    free(caller);
}

struct caller *caller_new(int socket, struct caller_event *event)
{
    struct caller *caller = must_calloc(1, sizeof(*caller));

    *caller = (struct caller){ .identity.uid = (uid_t)-1, .proc_fd = -1 };
    memset(event, 0, sizeof(*event));
    int r = identify(socket, caller, &event->error);
    if (r == 0)
        r = caller_look_at_mounts(caller, &event->error);
    /* Root reaches every caller's sessions and receipts, and any pod can be root. */
    if (r == 0 && platform.traits.is_contained && caller->identity.uid == 0 &&
        caller->mounts_id != lasting[1].mounts_id)
        r = error_set(
            &event->error, EPERM,
            "root may call only from the supervisor's own container; run as another user");
    event->identity = caller->identity;
    if (r < 0) {
        caller_free(caller);
        return NULL;
    }
    handles_add(HANDLE_CALLER, &caller->handle);
    event->handle = caller->handle.number;
    event->mounts_id = caller->mounts_id;
    return caller;
}

void caller_forget(struct caller *caller)
{
    handles_remove(HANDLE_CALLER, &caller->handle);
    caller_free(caller);
}

void caller_forget_all(void)
{
    handles_clear(HANDLE_CALLER, caller_free);
}
