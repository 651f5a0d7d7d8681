/* The two decisions: may this target be looked up, and may this address of it be dialled. */
#pragma once

#include "lib/base/strv.h"
#include "lib/text/host.h"

struct private_host {
    struct host pattern;
    struct host_range range;
};

struct rules {
    struct strv grants;
    struct private_host *private_hosts;
    size_t private_count;
    int routes_fd; /* from address_open_routes */
};

int rules_add_grant(struct rules *rules, const char *pattern, struct error *err);
int rules_add_private(struct rules *rules, const char *pattern_and_range, struct error *err);
void rules_done(struct rules *rules);

bool rules_grant(const struct rules *rules, const struct host *target);

/* NULL if a granted target may be dialled at `address`; otherwise what kind of address it is. */
const char *rules_refuse_address(const struct rules *rules, const struct host *target,
                                 const struct in6_addr *address);
