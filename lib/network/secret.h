/* A value that the proxy puts into requests, in place of the placeholder that the jail has. */
#pragma once

#include "lib/base/strv.h"
#include "lib/text/host.h"

#define SECRETS_MAX 32
#define SECRET_NAME_BYTES 128
#define SECRET_VALUE_BYTES 8192
#define SECRET_HOSTS_MAX 64

struct secret {
    char *name, *placeholder;
    char *value;       /* NULL where it is not known, or no longer needed */
    struct strv hosts; /* from secret_host_normalize */
};

/* These fail with EINVAL, and never quote a value. */
int secret_check_name(const char *name, struct error *err);
int secret_check_value(const char *name, const char *value, struct error *err);

/* A host pattern. With port 80, or with http:// before it, plain HTTP may carry the value too. The
 * caller frees the result. */
int secret_host_normalize(const char *text, char **ret_host, struct error *err);
const char *secret_host_pattern(const char *host); /* without http:// */

bool secret_is_for(const struct secret *secret, const struct host *target, bool over_tls);

void secret_drop_value(struct secret *secret); /* wipes it */
void secret_done(struct secret *secret);
