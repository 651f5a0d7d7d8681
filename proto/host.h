/* Host grants: HOST, HOST:PORT, *.DOMAIN and literal addresses. libc only. */
#pragma once

#include "proto/error.h"

#define HOST_ANY "*" /* in a ceiling only: every host and port */

/* The one spelling of a pattern, which the caller frees. Fails with EINVAL. */
int host_pattern_normalize(const char *text, char **ret_pattern, struct error *err);

/* Whether all that `inner` grants is granted by `outer`. Both are normalised; `outer` may be
 * HOST_ANY. With a plain HOST:PORT as `inner`, this is the test that the proxy applies. */
bool host_pattern_covers(const char *outer, const char *inner);

/* Checks an address range such as "10.0.0.0/8" or "fd00::/8". Fails with EINVAL. */
int host_range_check(const char *text, struct error *err);
