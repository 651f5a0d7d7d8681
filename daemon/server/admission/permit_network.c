#include "daemon/server/admission/permit_network.h"

#include "lib/network/request_rule.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

int permit_check_host(const struct ceiling *ceiling, const char *host, const char *origin,
                      struct error *err)
{
    if (host_patterns_cover(&ceiling->hosts, host))
        return 0;
    return error_set(err, EPERM,
                     "%s: %s does not allow the host %s; the operator can add it to "
                     "\"hosts\" in the configuration",
                     origin, blame_for_host(ceiling, host).text, host);
}

static int add_host(struct permit *permit, const char *host, const char *origin, struct error *err)
{
    if (permit_check_host(permit->ceiling, host, origin, err) < 0)
        return -EPERM;
    if (!permit->filter->has_sockets)
        return error_set(err, EINVAL,
                         "%s: the policy \"%s\" allows no sockets, so %s cannot be reached", origin,
                         permit->policy->name, host);
    strv_add(&permit->hosts.values, host);
    strv_add(&permit->hosts.origins, origin);
    return 0;
}

static int add_plain_host(struct permit *permit, const char *host, const char *origin,
                          struct error *err)
{
    strv_add(&permit->grants.hosts, host);
    return add_host(permit, host, origin, err);
}

static int add_request(struct permit *permit, const char *rule, const char *origin,
                       struct error *err)
{
    AUTO_FREE char *host = request_rule_host(rule);

    strv_add(&permit->grants.requests, rule);
    strv_add(&permit->request_origins, origin);
    return add_host(permit, host, origin, err);
}

static int add_secret_host(struct permit *permit, const char *name, const char *host,
                           const char *origin, struct error *err)
{
    struct secret *secret = grants_put_secret(&permit->grants, name);

    if (strv_contains(&secret->hosts, host))
        return 0;
    strv_add(&secret->hosts, host);
    return add_host(permit, secret_host_pattern(host), origin, err);
}

static int add_policy_secret(struct permit *permit, const char *entry, const char *origin,
                             struct error *err)
{
    AUTO_FREE char *copy = must_strdup(entry);
    char *hosts = copy, *name = strsep(&hosts, "=");
    int r = 0;

    while (hosts && r == 0)
        r = add_secret_host(permit, name, strsep(&hosts, ","), origin, err);
    return r;
}

static int add_secrets(struct permit *permit, const struct grants *asked, struct error *err)
{
    for (size_t i = 0; i < asked->secret_count; i++) {
        const struct secret *given = &asked->secrets[i];

        grants_put_secret(&permit->grants, given->name)->value =
            given->value ? must_strdup(given->value) : NULL;
        STRV_FOREACH (host, &given->hosts)
            if (add_secret_host(permit, given->name, *host, "secrets", err) < 0)
                return -err->code;
    }
    return 0;
}

int permit_complete_secrets(struct grants *grants, bool needs_values, struct error *err)
{
    for (size_t i = 0; i < grants->secret_count; i++) {
        struct secret *secret = &grants->secrets[i];
        uint64_t random[2];

        if (secret->placeholder)
            continue;
        if (secret->hosts.count == 0)
            return error_set(err, EINVAL, "the secret %s has no hosts; give --secret %s=HOST",
                             secret->name, secret->name);
        if (needs_values && !secret->value)
            return error_set(err, EINVAL,
                             "the secret %s has no value; give it with --secret %s, or in "
                             "\"secrets\"",
                             secret->name, secret->name);
        if (getrandom(random, sizeof(random), 0) != sizeof(random))
            return error_system(err, errno, "make a placeholder");
        secret->placeholder =
            must_printf("tooljail_%016" PRIx64 "%016" PRIx64, random[0], random[1]);
    }
    return grants_check_size(grants, err);
}

int permit_choose_network(const struct request *request, struct permit *permit, struct error *err)
{
    static const struct strv none;
    const struct policy *policy = permit->policy;
    const struct {
        int (*add)(struct permit *permit, const char *entry, const char *origin, struct error *err);
        const struct traced_list *of_policy;
        const struct strv *of_request;
        const char *field;
    } lists[] = { { add_plain_host, &policy->hosts, &request->grants.hosts, "allowHosts" },
                  { add_request, &policy->requests, &request->grants.requests, "allowRequests" },
                  { add_policy_secret, &policy->secrets, &none, NULL } };
    int r = 0;

    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        const struct traced_list *traced = lists[i].of_policy;
        for (size_t k = 0; k < traced->values.count && r == 0; k++)
            r = lists[i].add(permit, traced->values.items[k], traced->origins.items[k], err);
        for (size_t k = 0; k < lists[i].of_request->count && r == 0; k++)
            r = lists[i].add(permit, lists[i].of_request->items[k], lists[i].field, err);
    }
    if (r < 0 || add_secrets(permit, &request->grants, err) < 0)
        return -err->code;
    return permit_complete_secrets(&permit->grants, !request->is_for_explaining, err);
}

void permit_take_grants(struct permit *permit, struct grants *grants)
{
    grants_done(&permit->grants);
    strv_done(&permit->hosts.values);
    permit->grants = *grants;
    *grants = (struct grants){ 0 };
    grants_list_hosts(&permit->grants, &permit->hosts.values);
    for (size_t i = 0; i < permit->grants.secret_count; i++)
        secret_drop_value(&permit->grants.secrets[i]);
}
