#include "daemon/server/wire/inbox.h"

#include "lib/base/fds.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define READ_MAX (256 * KIB)

static void find_end(struct inbox *inbox, size_t from)
{
    const char *end =
        inbox->size > from ? memchr(inbox->data + from, '\0', inbox->size - from) : NULL;

    inbox->message_size = end ? (size_t)(end - inbox->data) + 1 : 0;
}

/* A read stops after a message that carries descriptors, so they belong to the last one begun. */
static int keep_fds(struct inbox *inbox, const struct received_fds *received)
{
    size_t count = received->count, before = inbox->fd_count;

    if (count == 0)
        return received->lost ? -EMFILE : 0;
    const char *last_end = memrchr(inbox->data, '\0', inbox->size - 1);
    inbox->fds = must(reallocarray(inbox->fds, before + count + 1, sizeof(int)));
    memcpy(inbox->fds + before, received->fds, count * sizeof(int));
    inbox->fd_count += count;
    inbox->fds_offset = last_end ? (size_t)(last_end - inbox->data) + 1 : 0;
    return received->lost ? -EMFILE : before > 0 ? -EPROTO : 0;
}

ssize_t inbox_read(struct inbox *inbox, int socket)
{
    static char chunk[READ_MAX];
    struct received_fds received;
    ssize_t n =
        fds_receive(socket, &(struct iovec){ chunk, sizeof(chunk) }, 1, &received, MSG_DONTWAIT);
    size_t before = inbox->size;

    if (n <= 0)
        return n;
    inbox->size += (size_t)n;
    if (inbox->size > inbox->capacity) {
        inbox->capacity = MAX(inbox->size, 2 * inbox->capacity);
        inbox->data = must(realloc(inbox->data, inbox->capacity));
    }
    memcpy(inbox->data + before, chunk, (size_t)n);
    if (inbox->message_size == 0)
        find_end(inbox, before);
    int r = keep_fds(inbox, &received);
    return r < 0 ? r : n;
}

bool inbox_has_fds(const struct inbox *inbox)
{
    return inbox->fd_count > 0 && inbox->fds_offset == 0;
}

static void close_fds(struct inbox *inbox)
{
    while (inbox->fd_count > 0)
        close(inbox->fds[--inbox->fd_count]);
}

void inbox_pop(struct inbox *inbox)
{
    if (inbox_has_fds(inbox))
        inbox->fd_count = 0;
    inbox->fds_offset -= MIN(inbox->fds_offset, inbox->message_size);
    inbox->size -= inbox->message_size;
    memmove(inbox->data, inbox->data + inbox->message_size, inbox->size);
    find_end(inbox, 0);
    if (inbox->size == 0) {
        inbox_done(inbox);
    } else if (inbox->capacity > 2 * READ_MAX) {
        inbox->capacity = inbox->size;
        inbox->data = must(realloc(inbox->data, inbox->capacity));
    }
}

void inbox_done(struct inbox *inbox)
{
    close_fds(inbox);
    free(inbox->fds);
    free(inbox->data);
    *inbox = (struct inbox){ 0 };
}

bool fd_is_anonymous_pipe(int fd)
{
    char path[32], start[7] = "";

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return readlink(path, start, sizeof(start) - 1) > 0 && str_equal(start, "pipe:[");
}
