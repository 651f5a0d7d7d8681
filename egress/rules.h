/* What the supervisor has allowed, and whether an address of a granted target may be dialled. */
#pragma once

#include "lib/network/grants.h"
#include "lib/network/upstream.h"

struct private_host {
    struct host pattern;
    struct host_range range;
};

struct rules {
    struct grants grants;
    struct upstream upstream;
    struct private_host *private_hosts;
    size_t private_count;
    int routes_fd; /* from address_open_routes */
};

int rules_add_private(struct rules *rules, const char *pattern_and_range, struct error *err);
void rules_done(struct rules *rules);

/* NULL if a granted target may be dialled at `address`; otherwise what kind of address it is. */
const char *rules_refuse_address(const struct rules *rules, const struct host *target,
                                 const struct in6_addr *address);
