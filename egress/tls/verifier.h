/* TLS toward real hosts, whose certificates and names are verified. */
#pragma once

#include "lib/base/strv.h"
#include "lib/text/host.h"

#include <openssl/types.h>

struct verifier {
    int bundle_fd;            /* the system's authorities, read on first use; negative for none */
    struct strv certificates; /* the operator's, in base64 */

    struct anchor *anchors;
    size_t anchor_count;
    SSL_CTX *context;
};

/* For leg_start_tls: a client whose handshake fails unless the server proves to be `host`. */
SSL *verifier_connect_to(struct verifier *verifier, const struct host *host);

/* Why its handshake has just failed. The caller frees it. */
char *verifier_explain(const SSL *tls);
