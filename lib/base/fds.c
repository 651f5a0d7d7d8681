#include "lib/base/fds.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(FDS_MAX * sizeof(int))];
};

ssize_t fds_send(int socket, struct iovec *parts, size_t part_count, const int *fds, size_t count,
                 int flags)
{
    struct msghdr packet = { .msg_iov = parts, .msg_iovlen = part_count };
    union control control = { .space = { 0 } };

    if (count > FDS_MAX)
        return -EINVAL;
    if (count > 0) {
        control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(count * sizeof(int)),
                                           .cmsg_level = SOL_SOCKET,
                                           .cmsg_type = SCM_RIGHTS };
        memcpy(control.space + CMSG_LEN(0), fds, count * sizeof(int));
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    ssize_t size = sendmsg(socket, &packet, flags | MSG_NOSIGNAL);
    return size < 0 ? -errno : size;
}

ssize_t fds_receive(int socket, struct iovec *parts, size_t part_count,
                    struct received_fds *ret_fds, int flags)
{
    union control control;
    struct msghdr packet = { .msg_iov = parts,
                             .msg_iovlen = part_count,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control) };
    ssize_t size = recvmsg(socket, &packet, flags | MSG_CMSG_CLOEXEC);

    ret_fds->count = 0;
    ret_fds->lost = size >= 0 && (packet.msg_flags & MSG_CTRUNC);
    if (size < 0)
        return -errno;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(&packet); part; part = CMSG_NXTHDR(&packet, part)) {
        if (part->cmsg_level == SOL_SOCKET && part->cmsg_type == SCM_RIGHTS) {
            ret_fds->count = (part->cmsg_len - CMSG_LEN(0)) / sizeof(int);
            memcpy(ret_fds->fds, CMSG_DATA(part), ret_fds->count * sizeof(int));
        }
    }
    if (!(packet.msg_flags & MSG_TRUNC))
        return size;
    fds_close(ret_fds);
    return -EMSGSIZE;
}

void fds_close(struct received_fds *received)
{
    while (received->count > 0)
        fd_close(&received->fds[--received->count]);
}
