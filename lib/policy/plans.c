#include "lib/policy/plans.h"

#include "lib/policy/config_values.h"
#include "lib/text/host.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>

static int line_of(const struct node *object, const char *key)
{
    struct node member;

    return node_find(object, key, &member) ? member.key_start.line : 0;
}

static int read_plan(const struct node *node, struct plan *plan)
{
#define AT(field) offsetof(struct plan, field)
    static const struct key keys[] = {
        { .name = "tenants", read_names, AT(tenants) },
        { .name = "policies", read_names, AT(policies) },
        { .name = "hosts", read_hosts, AT(hosts) },
        { .name = "limits", read_limits, AT(limits) },
        { .name = "budget", read_budget, AT(budget) },
        { 0 },
    };
#undef AT
    if (node_read(node, keys, plan) < 0)
        return -EINVAL;
    if (plan->tenants.count == 0)
        return node_refuse(node, "a plan needs a pattern in \"tenants\"; [\"*\"] is for all");
    plan->lines.tenants = line_of(node, "tenants");
    plan->lines.policies = line_of(node, "policies");
    plan->lines.hosts = line_of(node, "hosts");
    plan->lines.limits = line_of(node, "limits");
    plan->lines.budget = line_of(node, "budget");
    return 0;
}

/* 0 is no bound. */
static bool is_tighter(int64_t of_plan, int64_t of_entry)
{
    return of_plan > 0 && (of_entry == 0 || of_plan <= of_entry);
}

static void narrow_budget(struct budget *budget, const struct plan *plan)
{
    for (const struct key *key = budget_keys; key->name; key++) {
        int64_t value = budget_value(&plan->budget, key);
        if (!is_tighter(value, budget_value(budget, key)))
            continue;
        *(int64_t *)((char *)budget + key->offset) = value;
        budget->plan_index = plan->index;
        budget->plan_keys |= 1U << (key - budget_keys);
    }
}

/* Adds the pattern for what both grant, if they have anything in common. One may have the narrower
 * name and the other the narrower port, as a.example.com and *.example.com:443 do. */
static void add_common_hosts(struct strv *hosts, const char *first, const char *second)
{
    char text[HOST_TEXT_SIZE];
    struct host a, b;
    struct error ignored;

    if (host_parse(first, &a, &ignored) < 0 || host_parse(second, &b, &ignored) < 0) {
        snprintf(text, sizeof(text), "%s", str_equal(first, HOST_ANY) ? second : first);
    } else {
        struct host common = host_name_covers(&a, &b) ? b : a;
        common.port = a.port ? a.port : b.port;
        host_format(&common, text);
    }
    if (host_pattern_covers(first, text) && host_pattern_covers(second, text) &&
        !strv_contains(hosts, text))
        strv_add(hosts, text);
}

static void narrow(struct plan *plan, const struct ceiling *entry)
{
    struct ceiling *narrowed = &plan->narrowed;

    *narrowed = *entry;
    narrowed->plan = plan;
    narrowed->plans = NULL;
    narrowed->plan_count = 0;
    narrowed->policies = narrowed->hosts = (struct strv){ 0 };

    narrowed->any_policy = entry->any_policy && !plan->lines.policies;
    STRV_FOREACH (name, plan->lines.policies ? &plan->policies : &entry->policies)
        if (ceiling_allows_policy(entry, *name))
            strv_add(&narrowed->policies, *name);

    if (!plan->lines.hosts)
        strv_add_all(&narrowed->hosts, &entry->hosts);
    STRV_FOREACH (own, &plan->hosts)
        STRV_FOREACH (allowed, &entry->hosts)
            add_common_hosts(&narrowed->hosts, *own, *allowed);

    for (enum limit i = 0; i < LIMIT_COUNT; i++)
        if (is_tighter(plan->limits.value[i], entry->limits.value[i]))
            narrowed->limits.value[i] = plan->limits.value[i];
    narrow_budget(&narrowed->tenant_budget, plan);
}

int plans_read(const struct node *node, struct ceiling *entry)
{
    if (node_expect(node, JSON_ARRAY) < 0)
        return -EINVAL;
    if (json_array_size(node->json) > PLANS_MAX)
        return node_refuse(node, "an entry has at most %d plans; one may have many patterns",
                           PLANS_MAX);
    entry->plans = must_calloc(json_array_size(node->json), sizeof(struct plan));
    for (struct node item = { 0 }; node_next(node, &item);) {
        struct plan *plan = &entry->plans[entry->plan_count];
        plan->index = (uint32_t)entry->plan_count++;
        if (read_plan(&item, plan) < 0)
            return -EINVAL;
        narrow(plan, entry);
    }
    for (size_t i = 0; i < entry->tenant_budget_count; i++) {
        struct tenant_budget *named = &entry->tenant_budgets[i];
        const struct plan *plan = ceiling_of_tenant(entry, named->name)->plan;
        if (plan)
            narrow_budget(&named->budget, plan);
    }
    return 0;
}

void plans_free(struct ceiling *entry)
{
    for (size_t i = 0; i < entry->plan_count; i++) {
        struct plan *plan = &entry->plans[i];
        strv_done(&plan->tenants);
        strv_done(&plan->policies);
        strv_done(&plan->hosts);
        strv_done(&plan->narrowed.policies);
        strv_done(&plan->narrowed.hosts);
    }
    free(entry->plans);
}

const struct ceiling *ceiling_of_tenant(const struct ceiling *entry, const char *tenant)
{
    for (size_t i = 0; entry && i < entry->plan_count; i++)
        STRV_FOREACH (pattern, &entry->plans[i].tenants)
            if (fnmatch(*pattern, tenant, 0) == 0)
                return &entry->plans[i].narrowed;
    return entry;
}

/* By its place, since its patterns may name other customers. `plan` is NULL for the entry. */
static struct blame blame(const struct plan *plan, const char *key, const char *subkey)
{
    struct blame made = { "your ceiling" };

    if (plan)
        snprintf(made.text, sizeof(made.text), "the tenant's plan (plans[%u].%s%s)", plan->index,
                 key, subkey);
    return made;
}

struct blame blame_for_policy(const struct ceiling *ceiling, const char *name)
{
    const struct plan *plan = ceiling->plan;
    bool forbids = plan && plan->lines.policies && !(name && strv_contains(&plan->policies, name));

    return blame(forbids ? plan : NULL, "policies", "");
}

struct blame blame_for_host(const struct ceiling *ceiling, const char *host)
{
    const struct plan *plan = ceiling->plan;
    bool forbids = plan && plan->lines.hosts && !host_patterns_cover(&plan->hosts, host);

    return blame(forbids ? plan : NULL, "hosts", "");
}

struct blame blame_for_limit(const struct ceiling *ceiling, enum limit limit)
{
    const struct plan *plan = ceiling->plan;
    bool forbids = plan && plan->limits.value[limit] == ceiling->limits.value[limit];

    return blame(forbids ? plan : NULL, "limits.", limit_infos[limit].key);
}

struct blame blame_for_budget(const struct budget *budget, const char *key)
{
    struct blame made = { "" };

    for (size_t i = 0; budget_keys[i].name; i++)
        if (str_equal(budget_keys[i].name, key) && (budget->plan_keys & 1U << i))
            snprintf(made.text, sizeof(made.text), " (plans[%u].budget.%s)", budget->plan_index,
                     key);
    return made;
}
