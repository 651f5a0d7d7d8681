/* One message between two of tooljail's own processes, over a SOCK_SEQPACKET pair. worker.h,
 * monitor.h and loader.h say which there are. */
#pragma once

#include "lib/base/error.h"

#define MESSAGE_FDS 4
#define MESSAGE_BODY_MAX (16 * MIB)
#define AUTO_MESSAGE __attribute__((cleanup(message_done)))

struct message {
    uint32_t type;
    int fds[MESSAGE_FDS]; /* -1 where there is none */
    char *body;
    size_t size;
};

/* `fds` are borrowed and may have gaps of -1. A large body travels in a memfd. */
int message_send(int socket, uint32_t type, const void *body, size_t size, const int *fds,
                 size_t fd_count);

/* ECONNRESET once the other side has gone. After EMFILE, `message` has lost its descriptors and a
 * large body, but nothing else. It needs message_done in any case. */
int message_receive(int socket, struct message *message);

/* The same from a sender that is not trusted: reading its large body could block, so that is
 * EBADMSG. */
int message_receive_small(int socket, struct message *message);

/* Copies the body, which must have exactly this size. */
bool message_read(const struct message *message, void *data, size_t size);

/* Whether it has its first `count` descriptors, and no other. */
bool message_has_fds(const struct message *message, size_t count);

void message_done(struct message *message);
