#include "egress/tls/verifier.h"

#include "egress/tls/leg.h"
#include "lib/network/pem.h"
#include "lib/text/text.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

/* A trusted certificate. Parsing all of a system's would take longer than most calls do, so one
 * goes into the store only when a host's chain names it. */
struct anchor {
    char *der; /* NULL once it is in the store */
    size_t size;
};

static void store_anchors_named(struct verifier *verifier, const X509_NAME *name)
{
    const uint8_t *wanted = NULL;
    size_t size = 0;

    if (!X509_NAME_get0_der(name, &wanted, &size))
        return;
    for (size_t i = 0; i < verifier->anchor_count; i++) {
        struct anchor *anchor = &verifier->anchors[i];
        const uint8_t *at = (const uint8_t *)anchor->der;

        if (!at || !memmem(at, anchor->size, wanted, size))
            continue;
        X509 *certificate = d2i_X509(NULL, &at, (long)anchor->size);
        if (certificate)
            X509_STORE_add_cert(SSL_CTX_get_cert_store(verifier->context), certificate);
        X509_free(certificate);
        free(anchor->der);
        anchor->der = NULL;
    }
}

static int verify(X509_STORE_CTX *check, void *verifier)
{
    STACK_OF(X509) *chain = X509_STORE_CTX_get0_untrusted(check);

    for (int i = 0; i < sk_X509_num(chain); i++)
        store_anchors_named(verifier, X509_get_issuer_name(sk_X509_value(chain, i)));
    return X509_verify_cert(check) > 0;
}

static void prepare(struct verifier *verifier)
{
    static const uint8_t protocols[] = "\x08http/1.1";
    AUTO_FREE char *bundle = pem_read(verifier->bundle_fd);

    pem_find_certificates(bundle ? bundle : "", &verifier->certificates);
    verifier->anchors = must_calloc(verifier->certificates.count + 1, sizeof(struct anchor));
    STRV_FOREACH (text, &verifier->certificates) {
        struct anchor *anchor = &verifier->anchors[verifier->anchor_count++];
        anchor->der = base64_decode(*text, strlen(*text), &anchor->size);
    }
    strv_done(&verifier->certificates);

    SSL_CTX *context = verifier->context = leg_new_context();
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_cert_verify_callback(context, verify, verifier);
    SSL_CTX_set_alpn_protos(context, protocols, sizeof(protocols) - 1);
    /* The operator may trust an intermediate authority, or one server's certificate. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
}

SSL *verifier_connect_to(struct verifier *verifier, const struct host *host)
{
    if (!verifier->context)
        prepare(verifier);
    SSL *tls = must(SSL_new(verifier->context));
    X509_VERIFY_PARAM *wanted = SSL_get0_param(tls);
    size_t skipped = IN6_IS_ADDR_V4MAPPED(&host->address) ? 12 : 0;

    X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (host->literal
            ? !X509_VERIFY_PARAM_set1_ip(wanted, host->address.s6_addr + skipped, 16 - skipped)
            : !X509_VERIFY_PARAM_set1_host(wanted, host->name, 0) ||
                  !SSL_set_tlsext_host_name(tls, host->name))
        abort();
    SSL_set_connect_state(tls);
    return tls;
}

char *verifier_explain(const SSL *tls)
{
    long result = SSL_get_verify_result(tls);
    unsigned long code = ERR_peek_last_error();

    if (result != X509_V_OK)
        return must_printf("its certificate is not accepted: %s (the operator can add an authority "
                           "to trustedCertificates)",
                           X509_verify_cert_error_string(result));
    if (code == 0)
        return must_strdup("it closed the connection during the TLS handshake");
    return must_printf("the TLS handshake failed; `openssl errstr %08lx` says why", code);
}
