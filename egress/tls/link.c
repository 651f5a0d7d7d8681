#include "egress/tls/link.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

/* A system call for each record of 16 KiB would cost more than its encryption. */
#define BUFFER_BYTES (64 * KIB)

void link_count(struct link *link, size_t sent, size_t received)
{
    if (link->sent_bytes) {
        *link->sent_bytes += sent;
        *link->received_bytes += received;
    }
}

SSL_CTX *link_new_context(void)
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

void link_start_tls(struct link *link, SSL *tls)
{
    BIO *buffer = must(BIO_new(BIO_f_buffer()));

    BIO_set_buffer_size(buffer, BUFFER_BYTES);
    BIO_push(buffer, must(BIO_new_socket(link->fd, BIO_NOCLOSE)));
    SSL_set_bio(tls, buffer, buffer);
    link->tls = tls;
}

static void count_tls(struct link *link)
{
    BIO *socket = BIO_next(SSL_get_rbio(link->tls));
    uint64_t sent = BIO_number_written(socket), received = BIO_number_read(socket);

    link_count(link, sent - link->tls_sent, received - link->tls_received);
    link->tls_sent = sent;
    link->tls_received = received;
}

static int tls_result(struct link *link, int result)
{
    int code = SSL_get_error(link->tls, result);

    count_tls(link);
    if (result > 0)
        return result;
    if (code == SSL_ERROR_WANT_READ || code == SSL_ERROR_WANT_WRITE)
        return code == SSL_ERROR_WANT_READ ? LINK_READABLE : LINK_WRITABLE;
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

int link_shake_hands(struct link *link)
{
    ERR_clear_error();
    int r = tls_result(link, SSL_do_handshake(link->tls));

    return r > 0 ? 0 : r == 0 ? -ECONNRESET : r;
}

ssize_t link_read(struct link *link, void *buffer, size_t size)
{
    ssize_t n;

    if (link->is_reset)
        return -ECONNRESET;
    if (link->tls) {
        ERR_clear_error();
        n = tls_result(link, SSL_read(link->tls, buffer, (int)size));
    } else {
        n = plain_result(recv(link->fd, buffer, size, 0), LINK_READABLE);
        link_count(link, 0, (size_t)MAX(n, 0));
    }
    link->is_reset = n < 0 && n != LINK_READABLE && n != LINK_WRITABLE;
    return n;
}

ssize_t link_peek(struct link *link, void *buffer, size_t size)
{
    if (!link->tls)
        return plain_result(recv(link->fd, buffer, size, MSG_PEEK), LINK_READABLE);
    ERR_clear_error();
    return tls_result(link, SSL_peek(link->tls, buffer, (int)size));
}

ssize_t link_write(struct link *link, const void *data, size_t size)
{
    if (link->tls) {
        ERR_clear_error();
        int r = tls_result(link, SSL_write(link->tls, data, (int)size));
        return r == 0 ? -EPIPE : r;
    }
    ssize_t n = plain_result(send(link->fd, data, size, 0), LINK_WRITABLE);
    link_count(link, (size_t)MAX(n, 0), 0);
    return n;
}

int link_flush(struct link *link)
{
    if (!link->tls)
        return 0;
    BIO *buffer = SSL_get_wbio(link->tls);
    int r = BIO_flush(buffer) > 0 ? 0 : BIO_should_retry(buffer) ? LINK_WRITABLE : -EPIPE;

    count_tls(link);
    return r;
}

void link_end_writing(struct link *link)
{
    if (link->tls && SSL_is_init_finished(link->tls)) {
        SSL_shutdown(link->tls);
        link_flush(link);
    }
    shutdown(link->fd, SHUT_WR);
}

void link_close(struct link *link)
{
    SSL_free(link->tls);
    fd_close(&link->fd);
    *link = (struct link){ .fd = -1 };
}
