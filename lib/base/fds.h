/* Sends and receives descriptors beside the bytes on a Unix socket. */
#pragma once

#include "lib/base/util.h"

#include <sys/uio.h>

#define FDS_MAX 253 /* all that the kernel lets one message carry */

struct received_fds {
    int fds[FDS_MAX]; /* the receiver's to close; close-on-exec */
    size_t count;
    bool lost; /* more were sent, but this process had no room for them */
};

/* Both return the number of bytes or a negative errno, and take the flags of sendmsg and recvmsg.
 * Neither raises SIGPIPE. A packet that does not fit `parts` is EMSGSIZE. */
ssize_t fds_send(int socket, struct iovec *parts, size_t part_count, const int *fds, size_t count,
                 int flags);
ssize_t fds_receive(int socket, struct iovec *parts, size_t part_count,
                    struct received_fds *ret_fds, int flags);

void fds_close(struct received_fds *received);
