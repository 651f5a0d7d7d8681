/* What a client has sent and the server has not yet handled: bytes, and descriptors with them.
 */
#pragma once

#include "lib/base/error.h"

struct inbox {
    char *data;
    size_t size, capacity;
    size_t message_size; /* of the first message with its NUL, or 0 until it is whole */
    int *fds;
    size_t fd_count;
    size_t fds_offset; /* where their message starts */
};

/* Returns how many bytes came, 0 at the end, -EAGAIN, or -EPROTO for a second set of descriptors
 * before the first has been used. */
ssize_t inbox_read(struct inbox *inbox, int socket);

/* Whether descriptors came with the first message. */
bool inbox_has_fds(const struct inbox *inbox);

/* Drops the first message. Its descriptors are now the caller's to close. */
void inbox_pop(struct inbox *inbox);
void inbox_done(struct inbox *inbox);

/* Touches neither a file system, which may hang, nor the pipe's lock, which the client may hold. */
bool fd_is_anonymous_pipe(int fd);
