/* A socket that does not block, with or without TLS on it.
 *
 * Where these return a negative errno, LINK_READABLE and LINK_WRITABLE say what to wait for before
 * the same call is made again. */
#pragma once

#include "lib/base/util.h"

#include <errno.h>
#include <openssl/types.h>

#define LINK_READABLE (-EAGAIN)
#define LINK_WRITABLE (-EINPROGRESS)

struct link {
    int fd;
    SSL *tls;
    bool is_reset; /* the kernel says so once, and then that the input has ended */
    uint64_t *sent_bytes, *received_bytes; /* counters of what crosses the socket, or NULL */
    uint64_t tls_sent, tls_received;       /* what of that is counted already */
};

void link_count(struct link *link, size_t sent, size_t received);

/* Sets OpenSSL up on first use. The context has the settings that both sides share. */
SSL_CTX *link_new_context(void);

/* Takes `tls`, which is set to connect or to accept. link_shake_hands then returns 0 when it is
 * done. */
void link_start_tls(struct link *link, SSL *tls);
int link_shake_hands(struct link *link);

ssize_t link_read(struct link *link, void *buffer, size_t size); /* 0 at the end */
ssize_t link_peek(struct link *link, void *buffer, size_t size);
ssize_t link_write(struct link *link, const void *data, size_t size);
int link_flush(struct link *link); /* after the last write of a row */

void link_end_writing(struct link *link);
void link_close(struct link *link); /* leaves `fd` at -1 */
