#include "lib/network/narrowing.h"

#include "lib/network/request_rule.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void drop(struct strv *list, size_t index)
{
    free(list->items[index]);
    memmove((void *)&list->items[index], (void *)&list->items[index + 1],
            (list->count-- - index) * sizeof(char *));
}

static struct host parse(const char *pattern)
{
    struct host host = { 0 };
    struct error ignored;

    host_parse(pattern, &host, &ignored);
    return host;
}

static bool has_port(const struct host *host, uint16_t port)
{
    return host->port == port || (host->port == 0 && (port == 80 || port == 443));
}

static bool overlap(const struct host *a, const struct host *b)
{
    return (has_port(a, b->port) || has_port(b, a->port)) &&
           (host_name_covers(a, b) || host_name_covers(b, a));
}

static char *host_of(const char *entry)
{
    return strchr(entry, ' ') ? request_rule_host(entry) : must_strdup(secret_host_pattern(entry));
}

/* Returns how many entries it has dropped. */
static int remove_from(struct strv *list, const char *pattern, struct error *err)
{
    struct host removed = parse(pattern);
    int count = 0;

    for (size_t i = list->count; i-- > 0;) {
        AUTO_FREE char *own = host_of(list->items[i]);
        struct host granted = parse(own);

        if (!overlap(&removed, &granted))
            continue;
        if (!host_pattern_covers(pattern, own))
            return error_set(err, EINVAL,
                             "%s would stay reachable through the wider grant of %s; remove that",
                             pattern, own);
        drop(list, i);
        count++;
    }
    return count;
}

int narrowing_remove_host(struct grants *grants, const char *pattern, struct error *err)
{
    bool has_found = false;

    for (size_t i = 0; i < 2 + grants->secret_count; i++) {
        struct strv *list = i == 0   ? &grants->hosts
                            : i == 1 ? &grants->requests
                                     : &grants->secrets[i - 2].hosts;
        int count = remove_from(list, pattern, err);
        if (count < 0)
            return count;
        has_found |= count > 0;
    }
    return has_found ? 0 : error_set(err, EINVAL, "the session has no grant of %s", pattern);
}

int narrowing_remove_request(struct grants *grants, const char *rule, struct error *err)
{
    for (size_t i = 0; i < grants->requests.count; i++)
        if (str_equal(grants->requests.items[i], rule)) {
            drop(&grants->requests, i);
            return 0;
        }
    return error_set(err, EINVAL, "the session has no request rule \"%.300s\"", rule);
}

int narrowing_remove_secret(struct grants *grants, const char *name, struct error *err)
{
    struct secret *secret = grants_find_secret(grants, name);

    if (!secret)
        return error_set(err, EINVAL, "the session has no secret %s", name);
    grants_drop_secret(grants, secret);
    return 0;
}

/* The host of each entry, as rules see it: ports 80 and 443 are one. */
static struct host *parse_sites(const struct strv *entries)
{
    struct host *sites = must_calloc(entries->count + 1, sizeof(*sites));

    for (size_t i = 0; i < entries->count; i++) {
        AUTO_FREE char *pattern = host_of(entries->items[i]);
        sites[i] = parse(pattern);
        if (sites[i].port == 80 || sites[i].port == 443)
            sites[i].port = 0;
    }
    return sites;
}

static bool is_among(const struct host *site, const struct host *sites, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (sites[i].port == site->port && host_name_covers(&sites[i], site))
            return true;
    return false;
}

/* Where two patterns overlap, one is the narrower, so it is enough to look at each by itself. */
int narrowing_check_lifted(const struct grants *before, const struct grants *after,
                           struct error *err)
{
    AUTO_STRV struct strv hosts = { 0 };

    grants_list_hosts(after, &hosts);
    AUTO_FREE struct host *granted = parse_sites(&hosts);
    AUTO_FREE struct host *was_ruled = parse_sites(&before->requests);
    AUTO_FREE struct host *is_ruled = parse_sites(&after->requests);
    AUTO_FREE bool *is_open = must_calloc(hosts.count + 1, sizeof(bool));

    for (size_t k = 0; k < hosts.count; k++)
        is_open[k] = !is_among(&granted[k], is_ruled, after->requests.count);
    for (size_t i = 0; i < before->requests.count; i++) {
        bool is_lifted = !is_among(&was_ruled[i], is_ruled, after->requests.count);

        for (size_t k = 0; is_lifted && k < hosts.count; k++)
            if (is_open[k] && overlap(&was_ruled[i], &granted[k]))
                return error_set(
                    err, EINVAL,
                    "without the rule \"%.200s\", the grant of %s would take any "
                    "request; leave that grant out, or allow \"* %s/*\" if you mean that",
                    before->requests.items[i], hosts.items[k], hosts.items[k]);
    }
    return 0;
}
