#include "proto/message.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define INLINE_MAX (16 * KIB)
#define SLOTS (MESSAGE_FDS + 1) /* the last is for a body in a memfd */

struct header {
    uint32_t type, size;
    uint32_t slots; /* a bit for each slot that has a descriptor */
};

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(SLOTS * sizeof(int))];
};

int message_send(int socket, enum message_type type, const void *body, size_t size, const int *fds,
                 size_t fd_count)
{
    struct header header = { .type = type, .size = (uint32_t)size };
    AUTO_CLOSE int body_fd = -1;
    int passed[SLOTS];
    size_t count = 0;

    if (size > MESSAGE_BODY_MAX)
        return -EMSGSIZE;
    if (size > INLINE_MAX) {
        body_fd = memfd_create("message", MFD_CLOEXEC);
        int r = body_fd < 0 ? -errno : write_all(body_fd, body, size);
        if (r < 0)
            return r;
    }
    for (size_t i = 0; i < SLOTS; i++) {
        int fd = i == MESSAGE_FDS ? body_fd : i < fd_count ? fds[i] : -1;
        if (fd >= 0) {
            header.slots |= 1U << i;
            passed[count++] = fd;
        }
    }

    union control control = { .space = { 0 } };
    struct iovec parts[] = { { &header, sizeof(header) },
                             { (void *)body, body_fd < 0 ? size : 0 } };
    struct msghdr packet = { .msg_iov = parts, .msg_iovlen = 2 };
    if (count > 0) {
        control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(count * sizeof(int)),
                                           .cmsg_level = SOL_SOCKET,
                                           .cmsg_type = SCM_RIGHTS };
        memcpy(control.space + CMSG_LEN(0), passed, count * sizeof(int));
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return sendmsg(socket, &packet, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* Returns whether the descriptors that came are those announced. */
static bool take_fds(struct msghdr *packet, uint32_t slots, struct message *message, int *body_fd)
{
    struct cmsghdr *control = CMSG_FIRSTHDR(packet);
    size_t count = control ? (control->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
    bool whole = count == (size_t)__builtin_popcount(slots) && slots < 1U << SLOTS;

    for (size_t i = 0; i < count; i++) {
        int fd;
        memcpy(&fd, CMSG_DATA(control) + i * sizeof(int), sizeof(int));
        if (!whole) {
            close(fd);
            continue;
        }
        int slot = __builtin_ctz(slots);
        slots &= slots - 1;
        *(slot == MESSAGE_FDS ? body_fd : &message->fds[slot]) = fd;
    }
    return whole;
}

int message_receive(int socket, struct message *message)
{
    char inline_body[INLINE_MAX];
    struct header header = { 0 };
    union control control;
    struct iovec parts[] = { { &header, sizeof(header) }, { inline_body, sizeof(inline_body) } };
    struct msghdr packet = { .msg_iov = parts,
                             .msg_iovlen = 2,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control) };
    AUTO_CLOSE int body_fd = -1;

    *message = (struct message){ .body = must_strdup("") };
    memset(message->fds, -1, sizeof(message->fds));
    ssize_t n = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
    if (n < 0 && errno == ECONNRESET) /* reported once, ahead of the other side's last words */
        n = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
    if (n <= 0)
        return n < 0 ? -errno : -ECONNRESET;
    if (!take_fds(&packet, header.slots, message, &body_fd))
        return packet.msg_flags & MSG_CTRUNC ? -EMFILE : -EBADMSG;
    if (header.size > MESSAGE_BODY_MAX ||
        (size_t)n != sizeof(header) + (body_fd < 0 ? header.size : 0))
        return -EBADMSG;

    message->type = header.type;
    message->size = header.size;
    message->body = must(realloc(message->body, header.size + 1));
    if (body_fd >= 0)
        return pread(body_fd, message->body, header.size, 0) == header.size ? 0 : -EBADMSG;
    memcpy(message->body, inline_body, header.size);
    return 0;
}

bool message_read(const struct message *message, void *data, size_t size)
{
    if (message->size == size)
        memcpy(data, message->body, size);
    return message->size == size;
}

void message_done(struct message *message)
{
    for (size_t i = 0; message->body && i < MESSAGE_FDS; i++)
        fd_close(&message->fds[i]);
    free(message->body);
    message->body = NULL;
}
