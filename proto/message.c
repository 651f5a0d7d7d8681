#include "proto/message.h"

#include "lib/base/fds.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define INLINE_MAX (16 * KIB)
#define SLOTS (MESSAGE_FDS + 1) /* the last is for a body in a memfd */

struct header {
    uint32_t type, size;
    uint32_t slots; /* a bit for each slot that has a descriptor */
};

int message_send(int socket, uint32_t type, const void *body, size_t size, const int *fds,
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

    struct iovec parts[] = { { &header, sizeof(header) },
                             { (void *)body, body_fd < 0 ? size : 0 } };
    ssize_t sent = fds_send(socket, parts, ARRAY_LEN(parts), passed, count, 0);
    return sent < 0 ? (int)sent : 0;
}

/* Returns whether the descriptors that came are those announced. */
static bool take_fds(struct received_fds *received, uint32_t slots, struct message *message,
                     int *body_fd)
{
    if (received->lost || received->count != (size_t)__builtin_popcount(slots) ||
        slots >= 1U << SLOTS) {
        fds_close(received);
        return false;
    }
    for (size_t slot = 0, next = 0; slot < SLOTS; slot++)
        if (slots & 1U << slot)
            *(slot == MESSAGE_FDS ? body_fd : &message->fds[slot]) = received->fds[next++];
    return true;
}

static int receive(int socket, size_t body_max, struct message *message)
{
    char inline_body[INLINE_MAX];
    struct header header = { 0 };
    struct received_fds received;
    struct iovec parts[] = { { &header, sizeof(header) }, { inline_body, sizeof(inline_body) } };
    AUTO_CLOSE int body_fd = -1;

    *message = (struct message){ .body = must_strdup("") };
    memset(message->fds, -1, sizeof(message->fds));
    ssize_t n = fds_receive(socket, parts, ARRAY_LEN(parts), &received, 0);
    if (n == -ECONNRESET) /* reported once, ahead of the other side's last words */
        n = fds_receive(socket, parts, ARRAY_LEN(parts), &received, 0);
    if (n < 0)
        return n == -EMSGSIZE ? -EBADMSG : (int)n;
    bool has_fds = take_fds(&received, header.slots, message, &body_fd);
    bool is_large = header.size > INLINE_MAX;
    if (n == 0)
        return -ECONNRESET;
    if (header.size > body_max || (size_t)n != sizeof(header) + (is_large ? 0 : header.size))
        return -EBADMSG;

    message->type = header.type;
    message->size = header.size;
    message->body = must(realloc(message->body, header.size + 1));
    if (!is_large)
        memcpy(message->body, inline_body, header.size);
    if (!has_fds)
        return received.lost ? -EMFILE : -EBADMSG;
    if (is_large != (body_fd >= 0))
        return -EBADMSG;
    return !is_large || pread(body_fd, message->body, header.size, 0) == header.size ? 0 : -EBADMSG;
}

int message_receive(int socket, struct message *message)
{
    return receive(socket, MESSAGE_BODY_MAX, message);
}

int message_receive_small(int socket, struct message *message)
{
    return receive(socket, INLINE_MAX, message);
}

bool message_read(const struct message *message, void *data, size_t size)
{
    if (message->size == size)
        memcpy(data, message->body, size);
    return message->size == size;
}

bool message_has_fds(const struct message *message, size_t count)
{
    for (size_t i = 0; i < MESSAGE_FDS; i++)
        if ((message->fds[i] >= 0) != (i < count))
            return false;
    return true;
}

void message_done(struct message *message)
{
    for (size_t i = 0; message->body && i < MESSAGE_FDS; i++)
        fd_close(&message->fds[i]);
    free(message->body);
    message->body = NULL;
}
