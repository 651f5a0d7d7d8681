#include "egress/tls/leg.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

/* A system call for each record of 16 KiB would cost more than its encryption. */
#define BUFFER_BYTES (128 * KIB)

void leg_count(struct leg *leg, size_t sent, size_t received)
{
    if (leg->sent_bytes) {
        *leg->sent_bytes += sent;
        *leg->received_bytes += received;
    }
}

SSL_CTX *leg_new_context(void)
{
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, NULL); /* it can open no file */
    SSL_CTX *context = must(SSL_CTX_new(TLS_method()));

    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_security_level(context, 2);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context,
                        SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
                                      "TLS_CHACHA20_POLY1305_SHA256");
    return context;
}

void leg_start_tls(struct leg *leg, SSL *tls)
{
    BIO *buffer = must(BIO_new(BIO_f_buffer()));

    BIO_set_buffer_size(buffer, BUFFER_BYTES);
    BIO_push(buffer, must(BIO_new_socket(leg->fd, BIO_NOCLOSE)));
    SSL_set_bio(tls, buffer, buffer);
    leg->tls = tls;
}

static void count_tls(struct leg *leg)
{
    BIO *socket = BIO_next(SSL_get_rbio(leg->tls));
    uint64_t sent = BIO_number_written(socket), received = BIO_number_read(socket);

    leg_count(leg, sent - leg->tls_sent, received - leg->tls_received);
    leg->tls_sent = sent;
    leg->tls_received = received;
}

static int tls_result(struct leg *leg, int result)
{
    int code = SSL_get_error(leg->tls, result);

    count_tls(leg);
    if (result > 0)
        return result;
    if (code == SSL_ERROR_WANT_READ || code == SSL_ERROR_WANT_WRITE)
        return code == SSL_ERROR_WANT_READ ? LEG_READABLE : LEG_WRITABLE;
    if (code == SSL_ERROR_ZERO_RETURN)
        return 0;
    return code == SSL_ERROR_SSL ? -EPROTO : -ECONNRESET;
}

static ssize_t plain_result(ssize_t result, int wait_for)
{
    if (result >= 0)
        return result;
    return errno == EAGAIN || errno == EINTR ? wait_for : -errno;
}

int leg_shake_hands(struct leg *leg)
{
    ERR_clear_error();
    int r = tls_result(leg, SSL_do_handshake(leg->tls));

    return r > 0 ? 0 : r == 0 ? -ECONNRESET : r;
}

ssize_t leg_read(struct leg *leg, void *buffer, size_t size)
{
    ssize_t n;

    if (leg->is_reset)
        return -ECONNRESET;
    if (leg->tls) {
        ERR_clear_error();
        n = tls_result(leg, SSL_read(leg->tls, buffer, (int)size));
    } else {
        n = plain_result(recv(leg->fd, buffer, size, 0), LEG_READABLE);
        leg_count(leg, 0, (size_t)MAX(n, 0));
    }
    leg->is_reset = n < 0 && n != LEG_READABLE && n != LEG_WRITABLE;
    return n;
}

ssize_t leg_peek(struct leg *leg, void *buffer, size_t size)
{
    if (!leg->tls)
        return plain_result(recv(leg->fd, buffer, size, MSG_PEEK), LEG_READABLE);
    ERR_clear_error();
    return tls_result(leg, SSL_peek(leg->tls, buffer, (int)size));
}

ssize_t leg_write(struct leg *leg, const void *data, size_t size)
{
    if (leg->tls) {
        ERR_clear_error();
        int r = tls_result(leg, SSL_write(leg->tls, data, (int)size));
        return r == 0 ? -EPIPE : r;
    }
    ssize_t n = plain_result(send(leg->fd, data, size, 0), LEG_WRITABLE);
    leg_count(leg, (size_t)MAX(n, 0), 0);
    return n;
}

int leg_flush(struct leg *leg)
{
    if (!leg->tls)
        return 0;
    BIO *buffer = SSL_get_wbio(leg->tls);
    int r = BIO_flush(buffer) > 0 ? 0 : BIO_should_retry(buffer) ? LEG_WRITABLE : -EPIPE;

    count_tls(leg);
    return r;
}

void leg_end_writing(struct leg *leg)
{
    if (leg->tls && SSL_is_init_finished(leg->tls)) {
        SSL_shutdown(leg->tls);
        leg_flush(leg);
    }
    shutdown(leg->fd, SHUT_WR);
}

void leg_close(struct leg *leg)
{
    SSL_free(leg->tls);
    fd_close(&leg->fd);
    *leg = (struct leg){ .fd = -1 };
}
