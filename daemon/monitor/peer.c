#include "daemon/monitor/peer.h"

#include "daemon/monitor/uids.h"
#include "proto/jail_spec.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/capability.h>
#include <linux/nsfs.h>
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

/* Only a process that is not there is the caller's fault. Anything else, such as a lack of
 * descriptors, is the supervisor's, and worth a retry. */
static int look_failed(struct error *err, int code)
{
    if (code == ENOENT || code == ESRCH)
        return error_set(err, EPERM,
                         "the process that connected has exited, or is in a pid namespace that the "
                         "supervisor cannot see");
    return error_set(err, EIO, "identify the caller: %s", strerrordesc_np(code));
}

/* For kernels without SO_PEERPIDFD: at least a process that could take that uid. */
static int check_uids(const struct peer *peer)
{
    char status[KIB];
    ssize_t size = file_read(peer->proc_fd, "status", status, sizeof(status));
    char *at = strstr(status, "\nUid:");

    for (int i = 0; at && i < 3; i++) {
        unsigned long uid = strtoul(at + (i == 0 ? 5 : 0), &at, 10);
        if (uid == peer->uid || (uid == 0 && keyed_number(status, "PPid:") > 2))
            return 0;
    }
    return size < 0 ? (int)size : -ESRCH;
}

/* The pid in SO_PEERCRED may have passed to another process since the peer connected. */
static int check_same_process(int socket, const struct peer *peer)
{
    AUTO_CLOSE int pidfd = -1;
    socklen_t size = sizeof(pidfd);

    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &size) == 0)
        return poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, 0) == 0 ? 0 : -ESRCH;
    if (errno == ENOPROTOOPT)
        return check_uids(peer);
    return errno == EINVAL || errno == ENODATA ? -ESRCH : -errno;
}

/* These three return 1, 0 or a negative errno. */

static int is_jailed(const struct peer *peer)
{
    char groups[8 * KIB];
    ssize_t size = file_read(peer->proc_fd, "cgroup", groups, sizeof(groups));

    if (size <= 0)
        return size < 0 ? (int)size : -ESRCH;
    return uids_contain(peer->uid) || fnmatch("*/tooljail-*/calls/uid-*", groups, 0) == 0;
}

static int is_our_user_namespace(int dir_fd, const char *path)
{
    struct stat theirs, ours;

    if (fstatat(dir_fd, path, &theirs, AT_EMPTY_PATH) < 0 || stat("/proc/self/ns/user", &ours) < 0)
        return -errno;
    return theirs.st_ino == ours.st_ino;
}

/* Uid 0 alone gives no right to other users' files. */
static int may_act_as_owner(const struct peer *peer, pid_t pid)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, pid };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (peer->uid != 0)
        return 0;
    if (syscall(SYS_capget, &header, sets) < 0)
        return -errno;
    /* This fails if the process is gone, so `pid` still meant the same one above. */
    int ours = is_our_user_namespace(peer->proc_fd, "ns/user");
    return ours <= 0 ? ours : (sets[0].effective & FILE_CAPABILITIES) == FILE_CAPABILITIES;
}

int peer_identify(int socket, struct peer *peer, struct error *err)
{
    struct ucred credentials;
    gid_t groups[IDENTITY_GROUPS_MAX];
    socklen_t size = sizeof(credentials), groups_size = sizeof(groups);

    *peer = (struct peer){ .uid = (uid_t)-1, .proc_fd = -1 };
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return look_failed(err, errno);
    peer->uid = credentials.uid;
    peer->gid = credentials.gid;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &groups_size) < 0)
        return error_set(err, EPERM, "the caller is in more than %d groups", IDENTITY_GROUPS_MAX);
    peer->group_count = groups_size / sizeof(gid_t);
    peer->groups = memcpy(must_calloc(peer->group_count, sizeof(gid_t)), groups, groups_size);

    AUTO_FREE char *path = must_printf("/proc/%d", credentials.pid);
    peer->proc_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int r = peer->proc_fd < 0 ? -errno : check_same_process(socket, peer);
    if (r == 0)
        r = is_jailed(peer);
    if (r > 0)
        return error_set(err, EPERM, "a process inside a jail cannot make calls");
    if (r == 0)
        r = may_act_as_owner(peer, credentials.pid);
    peer->acts_as_owner = r > 0;
    return r < 0 ? look_failed(err, -r) : 0;
}

void peer_done(struct peer *peer)
{
    fd_close(&peer->proc_fd);
    free(peer->groups);
    peer->groups = NULL;
}

int peer_open_mounts(const struct peer *peer, bool trusted, struct error *err)
{
    AUTO_CLOSE int mounts = openat(peer->proc_fd, "ns/mnt", O_RDONLY | O_CLOEXEC);

    if (mounts < 0 && (errno == ENOENT || errno == ESRCH || errno == EACCES))
        return error_set(err, EPERM, "the process that connected has exited; connect again");
    if (mounts < 0)
        return look_failed(err, errno);
    if (!trusted)
        return fd_take(&mounts);

    AUTO_CLOSE int owner = ioctl(mounts, NS_GET_USERNS);
    int ours = owner < 0 ? -errno : is_our_user_namespace(owner, "");
    if (ours < 0 && ours != -EPERM) /* EPERM: it lies outside the supervisor's own */
        return look_failed(err, -ours);
    if (ours <= 0)
        return error_set(err, EPERM,
                         "your ceiling names folders, and in a user namespace of your own any "
                         "folder could be mounted there");
    return fd_take(&mounts);
}
