/* One leg of a connection, to the tool or to a host: a socket that does not block, perhaps with
 * TLS.
 *
 * Where these return a negative errno, LEG_READABLE and LEG_WRITABLE say what to wait for before
 * the same call is made again. */
#pragma once

#include "lib/base/util.h"

#include <errno.h>
#include <openssl/types.h>

#define LEG_READABLE (-EAGAIN)
#define LEG_WRITABLE (-EINPROGRESS)

struct leg {
    int fd;
    SSL *tls;
    bool is_reset; /* the kernel says so once, and then that the input has ended */
    uint64_t *sent_bytes, *received_bytes; /* counters of what crosses the socket, or NULL */
    uint64_t tls_sent, tls_received;       /* what of that is counted already */
};

void leg_count(struct leg *leg, size_t sent, size_t received);

/* Sets OpenSSL up on first use. The context has the settings that both sides share. */
SSL_CTX *leg_new_context(void);

/* Takes `tls`, which is set to connect or to accept. leg_shake_hands then returns 0 when it is
 * done. */
void leg_start_tls(struct leg *leg, SSL *tls);
int leg_shake_hands(struct leg *leg);

ssize_t leg_read(struct leg *leg, void *buffer, size_t size); /* 0 at the end */
ssize_t leg_peek(struct leg *leg, void *buffer, size_t size);
ssize_t leg_write(struct leg *leg, const void *data, size_t size);
int leg_flush(struct leg *leg); /* after the last write of a row */

void leg_end_writing(struct leg *leg);
void leg_close(struct leg *leg); /* leaves `fd` at -1 */
