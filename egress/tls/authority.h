/* The jail's own certificate authority. Its key is made here, and never leaves this process. */
#pragma once

#include "lib/text/host.h"

#include <openssl/types.h>

/* Zeroed until its first use. */
struct authority {
    EVP_PKEY *key;
    X509 *certificate;
    char *pem;
    EVP_PKEY *host_key; /* of all the certificates that it signs */
    SSL_CTX *context;
};

const char *authority_pem(struct authority *authority);

/* For leg_start_tls: a server that shows the tool a certificate for `host`. */
SSL *authority_pose_as(struct authority *authority, const struct host *host);
