/* Which addresses are not on the public Internet. Nothing here sends a packet. */
#pragma once

#include "lib/text/host.h"

/* "loopback", "private" and so on, or NULL for a public address. */
const char *address_kind(const struct in6_addr *address);

/* The IPv4 address that a NAT64 or 6to4 address leads to; any other address as it is. */
struct in6_addr address_unwrap(const struct in6_addr *address);

/* A socket for address_is_own, or a negative errno. */
int address_open_routes(void);

/* Whether the kernel would deliver to this host, as of now. True if it does not say. */
bool address_is_own(int routes_fd, const struct in6_addr *address);
