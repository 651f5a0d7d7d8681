/* Host grants: HOST, HOST:PORT, *.DOMAIN and literal addresses. libc only. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/strv.h"

#include <netinet/in.h>

#define HOST_ANY "*" /* in a ceiling only: every host and port */

/* The one spelling of a pattern, which the caller frees. Fails with EINVAL. */
int host_pattern_normalize(const char *text, char **ret_pattern, struct error *err);

/* Whether all that `inner` grants is granted by `outer`. Both are normalised; `outer` may be
 * HOST_ANY. With a plain HOST:PORT as `inner`, this is the test that the proxy applies. */
bool host_pattern_covers(const char *outer, const char *inner);
bool host_patterns_cover(const struct strv *outers, const char *inner); /* any one of them */

/* Checks an address range such as "10.0.0.0/8" or "fd00::/8". Fails with EINVAL. */
int host_range_check(const char *text, struct error *err);

#define HOST_NAME_BYTES 253
#define HOST_TEXT_SIZE (HOST_NAME_BYTES + sizeof("*.:65535"))

/* A pattern, taken apart. Here and below an IPv4 address is held in its mapped form. */
struct host {
    char name[HOST_NAME_BYTES + 1]; /* lower case, without "*."; IPv6 in brackets */
    bool wildcard, literal;
    struct in6_addr address; /* if literal */
    uint16_t port;           /* 0: 80 and 443 */
};

struct host_range {
    struct in6_addr address;
    unsigned bits; /* of 128 */
};

/* All three fail with EINVAL. A target is one host with a port: what a connection is made to. */
int host_parse(const char *text, struct host *ret_host, struct error *err);
int host_parse_target(const char *text, struct host *ret_host, struct error *err);
int host_range_parse(const char *text, struct host_range *ret_range, struct error *err);

void host_format(const struct host *host, char ret_text[HOST_TEXT_SIZE]);
bool host_name_covers(const struct host *outer, const struct host *inner); /* ports aside */
bool host_range_contains(const struct host_range *range, const struct in6_addr *address);

/* Takes dotted decimal, or IPv6 without brackets and zone, and no other spelling. */
bool host_address_parse(const char *text, struct in6_addr *ret_address);
struct in6_addr host_address_from_ipv4(const void *four_bytes);
struct host host_from_address(const struct in6_addr *address, uint16_t port);
