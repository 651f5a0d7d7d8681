/* The operator's "upstreamProxy", through which a jail's own proxy goes out. */
#pragma once

#include "lib/base/strv.h"
#include "lib/text/host.h"

#define UPSTREAM_URL_BYTES 2048

struct upstream {
    struct host host;  /* its port is 0 if there is none */
    char *credentials; /* for Basic authentication, in base64; or NULL */
    struct strv exceptions;
};

/* Takes http://[USER:PASSWORD@]HOST[:PORT]. Fails with EINVAL, and never quotes the URL. */
int upstream_parse(const char *url, struct upstream *upstream, struct error *err);

/* A host pattern, which holds for any port unless it names one, or a range of addresses. The caller
 * frees the result. */
int upstream_exception_normalize(const char *text, char **ret_exception, struct error *err);

bool upstream_is_for(const struct upstream *upstream, const struct host *target);
void upstream_done(struct upstream *upstream);
