#include "egress/rules.h"

#include "egress/address.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int rules_add_private(struct rules *rules, const char *pattern_and_range, struct error *err)
{
    AUTO_FREE char *pattern = must_strdup(pattern_and_range);
    char *range = strchr(pattern, '=');
    struct private_host entry;

    if (!range)
        return error_set(err, EINVAL, "\"%s\" is not PATTERN=RANGE", pattern);
    *range++ = '\0';
    if (host_parse(pattern, &entry.pattern, err) < 0 ||
        host_range_parse(range, &entry.range, err) < 0)
        return -EINVAL;
    rules->private_hosts =
        must(reallocarray(rules->private_hosts, rules->private_count + 1, sizeof(entry)));
    rules->private_hosts[rules->private_count++] = entry;
    return 0;
}

void rules_done(struct rules *rules)
{
    grants_done(&rules->grants);
    upstream_done(&rules->upstream);
    free(rules->private_hosts);
    fd_close(&rules->routes_fd);
}

/* Another name for an address must not be a way round the request rules that it has. */
static bool is_granted_address(const struct grants *grants, const struct host *target,
                               const struct in6_addr *address)
{
    struct host literal = host_from_address(address, target->port);

    return grants_reach(grants, &literal) &&
           (!grants_have_rules_for(grants, &literal) || grants_have_rules_for(grants, target));
}

static bool is_private_host(const struct rules *rules, const struct host *target,
                            const struct in6_addr *address)
{
    for (size_t i = 0; i < rules->private_count; i++) {
        const struct private_host *entry = &rules->private_hosts[i];

        if (host_name_covers(&entry->pattern, target) &&
            (!entry->pattern.port || entry->pattern.port == target->port) &&
            host_range_contains(&entry->range, address))
            return true;
    }
    return false;
}

const char *rules_refuse_address(const struct rules *rules, const struct host *target,
                                 const struct in6_addr *address)
{
    struct in6_addr inner = address_unwrap(address);

    if (is_granted_address(&rules->grants, target, address) ||
        is_private_host(rules, target, address))
        return NULL;
    const char *kind = address_kind(address);
    if (kind)
        return kind;
    if (address_is_own(rules->routes_fd, address) || address_is_own(rules->routes_fd, &inner))
        return "local";
    return NULL;
}
