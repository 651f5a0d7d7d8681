#include "egress/tls/authority.h"

#include "egress/tls/leg.h"

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

#define SERIAL_BITS 127
#define AUTHORITY_DAYS 3650 /* longer than any session */
#define HOST_DAYS 30

/* With these inputs, OpenSSL fails only when memory has run out. */
static void require(long result)
{
    if (result <= 0)
        abort();
}

static void add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
    X509V3_CTX context;

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = must(X509V3_EXT_conf_nid(NULL, &context, nid, value));
    require(X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

/* X509_set_pubkey would first set up all of OpenSSL's encoders and decoders, while the call waits.
 */
static void set_public_bytes(X509 *certificate, EVP_PKEY *key)
{
    uint8_t *point = NULL;
    size_t size = EVP_PKEY_get1_encoded_public_key(key, &point);

    require(X509_PUBKEY_set0_param(X509_get_X509_PUBKEY(certificate),
                                   OBJ_nid2obj(NID_X9_62_id_ecPublicKey), V_ASN1_OBJECT,
                                   OBJ_nid2obj(NID_X9_62_prime256v1), must(point), (int)size));
}

/* `issuer` is NULL for the authority's own. */
static X509 *begin_certificate(const char *name, EVP_PKEY *key, X509 *issuer, int days)
{
    X509 *certificate = must(X509_new());
    X509_NAME *subject = X509_get_subject_name(certificate);
    BIGNUM *serial = must(BN_new());

    issuer = issuer ? issuer : certificate;
    require(BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY));
    must(BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)));
    BN_free(serial);
    require(X509_set_version(certificate, X509_VERSION_3));
    require(X509_NAME_add_entry_by_txt(subject, "O", MBSTRING_ASC, (const uint8_t *)"tooljail", -1,
                                       -1, 0));
    require(
        X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC, (const uint8_t *)name, -1, -1, 0));
    require(X509_set_issuer_name(certificate, X509_get_subject_name(issuer)));
    must(X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, NULL));
    must(X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL));
    if (issuer == certificate)
        set_public_bytes(certificate, key);
    else
        require(X509_set_pubkey(certificate, key));
    add_extension(certificate, issuer, NID_subject_key_identifier, "hash");
    return certificate;
}

const char *authority_pem(struct authority *authority)
{
    char *text = NULL;

    if (authority->pem)
        return authority->pem;
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_LOAD_CRYPTO_STRINGS, NULL);
    authority->key = must(EVP_EC_gen("P-256"));
    X509 *own = authority->certificate =
        begin_certificate("Authority of one jail", authority->key, NULL, AUTHORITY_DAYS);
    add_extension(own, own, NID_basic_constraints, "critical,CA:TRUE,pathlen:0");
    add_extension(own, own, NID_key_usage, "critical,keyCertSign,cRLSign");
    require(X509_sign(own, authority->key, EVP_sha256()));

    BIO *memory = must(BIO_new(BIO_s_mem()));
    require(PEM_write_bio_X509(memory, own));
    long size = BIO_get_mem_data(memory, &text);
    authority->pem = must(strndup(text, (size_t)size));
    BIO_free(memory);
    return authority->pem;
}

static int choose_http1(UNUSED SSL *tls, const uint8_t **ret_name, uint8_t *ret_size,
                        const uint8_t *offers, unsigned size, UNUSED void *data)
{
    static const uint8_t known[] = "\x08http/1.1\x08http/1.0";

    return SSL_select_next_proto((uint8_t **)ret_name, ret_size, known, sizeof(known) - 1, offers,
                                 size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static void prepare_serving(struct authority *authority)
{
    authority_pem(authority);
    authority->host_key = must(EVP_EC_gen("P-256"));
    authority->context = leg_new_context();
    SSL_CTX_set_num_tickets(authority->context, 0);
    SSL_CTX_set_options(authority->context, SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_mode(authority->context, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_alpn_select_cb(authority->context, choose_http1, NULL);
}

/* A host's name has no comma, nor anything else that means something in an extension's text. */
static char *alternative_name(const struct host *host)
{
    const char *name = host->name + (host->name[0] == '[');

    return must_printf("%s:%.*s", host->literal ? "IP" : "DNS", (int)strcspn(name, "]"), name);
}

SSL *authority_pose_as(struct authority *authority, const struct host *host)
{
    AUTO_FREE char *name = alternative_name(host);

    if (!authority->context)
        prepare_serving(authority);
    X509 *issuer = authority->certificate;
    X509 *certificate =
        begin_certificate("Host behind the proxy", authority->host_key, issuer, HOST_DAYS);
    add_extension(certificate, issuer, NID_authority_key_identifier, "keyid");
    add_extension(certificate, issuer, NID_basic_constraints, "critical,CA:FALSE");
    add_extension(certificate, issuer, NID_key_usage, "critical,digitalSignature");
    add_extension(certificate, issuer, NID_ext_key_usage, "serverAuth");
    add_extension(certificate, issuer, NID_subject_alt_name, name);
    require(X509_sign(certificate, authority->key, EVP_sha256()));

    SSL *tls = must(SSL_new(authority->context));
    require(SSL_use_cert_and_key(tls, certificate, authority->host_key, NULL, 1));
    X509_free(certificate);
    SSL_set_accept_state(tls);
    return tls;
}
