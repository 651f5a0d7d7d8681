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

/* Gives the part that both cover, if there is one. */
static bool intersect(const struct host *a, const struct host *b, struct host *ret_both)
{
    *ret_both = host_name_covers(a, b) ? *b : *a;
    ret_both->port = MAX(a->port, b->port);
    return (host_name_covers(a, b) || host_name_covers(b, a)) &&
           (has_port(a, b->port) || has_port(b, a->port));
}

static char *host_of(const char *entry)
{
    return strchr(entry, ' ') ? request_rule_host(entry) : must_strdup(secret_host_pattern(entry));
}

/* Returns how many entries it has dropped. */
static int remove_from(struct strv *list, const char *pattern, struct error *err)
{
    struct host removed = parse(pattern), both;
    int count = 0;

    for (size_t i = list->count; i-- > 0;) {
        AUTO_FREE char *own = host_of(list->items[i]);
        struct host granted = parse(own);

        if (!intersect(&removed, &granted, &both))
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

/* The rules that are left need no look: each grants only what it governs itself. */
int narrowing_check_lifted(const struct grants *grants, const char *rule, struct error *err)
{
    AUTO_FREE char *pattern = request_rule_host(rule);
    AUTO_STRV struct strv others = { 0 };
    struct grants unruled = *grants;
    struct host governed = parse(pattern), both;

    if (governed.port == 80 || governed.port == 443)
        governed.port = 0;
    unruled.requests = (struct strv){ 0 };
    grants_list_hosts(&unruled, &others);
    STRV_FOREACH (other, &others) {
        struct host granted = parse(*other);

        if (intersect(&governed, &granted, &both) && !grants_have_rules_for(grants, &both))
            return error_set(err, EINVAL,
                             "without the rule \"%.200s\", the grant of %s would take any request; "
                             "remove the host instead, or allow \"* %s/*\" if you mean that",
                             rule, *other, pattern);
    }
    return 0;
}
