#include "daemon/peer.h"

#include "daemon/uids.h"
#include "proto/plan.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/nsfs.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif

/* The pid in SO_PEERCRED may have passed to another process since the peer connected. */
static bool is_same_process(int socket, const struct peer *peer)
{
    AUTO_CLOSE int pidfd = -1;
    socklen_t size = sizeof(pidfd);
    char status[KIB];

    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &size) == 0)
        return poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, 0) == 0;
    if (errno != ENOPROTOOPT)
        return false;

    /* On older kernels: at least a process that could take that uid. */
    file_read(peer->proc_fd, "status", status, sizeof(status));
    char *at = strstr(status, "\nUid:");
    for (int i = 0; at && i < 3; i++) {
        unsigned long uid = strtoul(at + (i == 0 ? 5 : 0), &at, 10);
        if (uid == peer->uid || (uid == 0 && keyed_number(status, "PPid:") > 2))
            return true;
    }
    return false;
}

static bool is_jailed(const struct peer *peer)
{
    char groups[8 * KIB];

    return uids_contain(peer->uid) ||
           file_read(peer->proc_fd, "cgroup", groups, sizeof(groups)) <= 0 ||
           fnmatch("*/tooljail-*/calls/uid-*", groups, 0) == 0;
}

int peer_identify(int socket, struct peer *peer, struct error *err)
{
    struct ucred credentials;
    gid_t groups[PLAN_GROUPS_MAX];
    socklen_t size = sizeof(credentials), groups_size = sizeof(groups);

    *peer = (struct peer){ .uid = (uid_t)-1, .proc_fd = -1 };
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return error_system(err, errno, "identify the caller");
    peer->uid = credentials.uid;
    peer->gid = credentials.gid;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &groups_size) < 0)
        return error_set(err, EPERM, "the caller is in more than %d groups", PLAN_GROUPS_MAX);
    peer->group_count = groups_size / sizeof(gid_t);
    peer->groups = memcpy(must_calloc(peer->group_count, sizeof(gid_t)), groups, groups_size);

    AUTO_FREE char *path = must_printf("/proc/%d", credentials.pid);
    peer->proc_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (peer->proc_fd < 0 && errno != ENOENT)
        return error_system(err, errno, "identify the caller");
    if (peer->proc_fd < 0 || !is_same_process(socket, peer))
        return error_set(err, EPERM,
                         "the process that connected has exited, or is in a pid namespace that the "
                         "supervisor cannot see");
    if (is_jailed(peer))
        return error_set(err, EPERM, "a process inside a jail cannot make calls");
    return 0;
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
    struct stat theirs, ours;

    if (mounts < 0 && (errno == ENOENT || errno == ESRCH || errno == EACCES))
        return error_set(err, EPERM, "the process that connected has exited; connect again");
    if (mounts < 0)
        return error_system(err, errno, "open the caller's mount namespace");
    if (!trusted)
        return fd_take(&mounts);

    AUTO_CLOSE int owner = ioctl(mounts, NS_GET_USERNS);
    if (owner < 0 || fstat(owner, &theirs) < 0 || stat("/proc/self/ns/user", &ours) < 0 ||
        theirs.st_ino != ours.st_ino)
        return error_set(err, EPERM,
                         "your ceiling names folders, and in a user namespace of your own any "
                         "folder could be mounted there");
    return fd_take(&mounts);
}
