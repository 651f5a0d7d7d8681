#include "daemon/loader/review_plans.h"

#include "daemon/server/config/unheld.h"
#include "lib/policy/config_values.h"
#include "lib/policy/plans.h"
#include "lib/text/host.h"
#include "proto/stage.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <string.h>

#define ONLY_NARROWS "; a plan only narrows its entry"

struct review {
    const struct ceiling *entry;
    const char *entry_name;
    const struct plan *plan;
    struct strv *faults;
};

PRINTF(4)
static void report(const struct review *review, int line, const char *key, const char *format, ...)
{
    char problem[KIB];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(problem, sizeof(problem), format, arguments);
    va_end(arguments);
    strv_take(review->faults, must_printf("line %d: plans[%u].%s in %s: %s", line,
                                          review->plan->index, key, review->entry_name, problem));
}

/* Where it cannot tell, it says yes. */
static bool may_match_a_tenant(const struct ceiling *entry, const char *pattern)
{
    if (strpbrk(pattern, "[\\"))
        return true;
    if (!strpbrk(pattern, "*?"))
        return stage_name_is_valid(pattern) && ceiling_allows_tenant(entry, pattern);
    AUTO_FREE char *example = must_strdup(pattern);
    for (char *at = example; (at = strpbrk(at, "*?"));)
        *at = 'a';
    return strlen(example) > STAGE_NAME_MAX || stage_name_is_valid(example);
}

/* Whether `earlier` matches all that `later` does. Where it cannot tell, it says no. */
static bool shadows(const char *earlier, const char *later)
{
    if (str_equal(earlier, later) || str_equal(earlier, "*"))
        return true;
    if (strpbrk(later, "[\\") || (strpbrk(later, "*?") && strpbrk(earlier, "?[\\")))
        return false;
    return fnmatch(earlier, later, 0) == 0;
}

static const struct plan *find_shadowing(const struct review *review, const char *pattern)
{
    for (const struct plan *earlier = review->entry->plans; earlier < review->plan; earlier++)
        STRV_FOREACH (other, &earlier->tenants)
            if (shadows(*other, pattern))
                return earlier;
    return NULL;
}

static void review_tenants(const struct review *review)
{
    int line = review->plan->lines.tenants;

    STRV_FOREACH (pattern, &review->plan->tenants) {
        const struct plan *earlier = find_shadowing(review, *pattern);
        if (!may_match_a_tenant(review->entry, *pattern))
            report(review, line, "tenants", "\"%.200s\" matches no tenant that the entry allows",
                   *pattern);
        else if (earlier)
            report(review, line, "tenants",
                   "\"%.200s\" is never reached, since plans[%u] matches first", *pattern,
                   earlier->index);
    }
}

static void review_grants(const struct review *review, const struct policy_set *installed)
{
    const struct plan *plan = review->plan;
    struct error err;

    STRV_FOREACH (name, &plan->policies) {
        if (!policy_set_find(installed, *name, &err))
            report(review, plan->lines.policies, "policies", "%s", err.message);
        else if (!ceiling_allows_policy(review->entry, *name))
            report(review, plan->lines.policies, "policies",
                   "the entry does not allow \"%.200s\"" ONLY_NARROWS, *name);
    }
    STRV_FOREACH (host, &plan->hosts)
        if (!str_equal(*host, HOST_ANY) && !host_patterns_cover(&review->entry->hosts, *host))
            report(review, plan->lines.hosts, "hosts",
                   "the entry does not allow all of %s" ONLY_NARROWS, *host);
}

/* A budget in "tenantBudgets" may be above "tenantBudget", and the plan may be meant for that. */
static bool narrows_a_named_budget(const struct review *review, const struct key *key)
{
    const struct ceiling *entry = review->entry;

    for (size_t i = 0; i < entry->tenant_budget_count; i++) {
        const struct budget *named = &entry->tenant_budgets[i].budget;
        if (named->plan_index == review->plan->index &&
            (named->plan_keys & 1U << (key - budget_keys)))
            return true;
    }
    return false;
}

static void review_numbers(const struct review *review)
{
    const struct plan *plan = review->plan;

    for (enum limit i = 0; i < LIMIT_COUNT; i++) {
        int64_t own = plan->limits.value[i], held = plan->narrowed.limits.value[i];
        if (own > held)
            report(review, plan->lines.limits, "limits",
                   "\"%s\" of %s is above the entry's %s" ONLY_NARROWS, limit_infos[i].key,
                   unit_format(limit_infos[i].unit, own).text,
                   unit_format(limit_infos[i].unit, held).text);
    }
    for (const struct key *key = budget_keys; key->name; key++) {
        int64_t own = budget_value(&plan->budget, key);
        int64_t held = budget_value(&plan->narrowed.tenant_budget, key);
        if (own > held && !narrows_a_named_budget(review, key))
            report(review, plan->lines.budget, "budget",
                   "\"%s\" of %s is above the %s of \"tenantBudget\"" ONLY_NARROWS, key->name,
                   unit_format(key->unit, own).text, unit_format(key->unit, held).text);
    }
}

void review_plans(const struct settings *settings, const struct ceiling *entry,
                  const char *entry_name, struct strv *faults)
{
    for (size_t i = 0; i < entry->plan_count; i++) {
        struct review review = { entry, entry_name, &entry->plans[i], faults };
        review_tenants(&review);
        review_grants(&review, &settings->policies);
        review_numbers(&review);
    }
}

void review_plans_unheld(const struct ceiling *entry, const char *entry_name, struct strv *notices)
{
    for (size_t i = 0; i < entry->plan_count; i++) {
        const struct plan *plan = &entry->plans[i];
        AUTO_FREE char *budget = must_printf("plans[%zu].budget in %s", i, entry_name);
        AUTO_FREE char *limits = must_printf("plans[%zu].limits in %s", i, entry_name);
        budget_find_unheld(&plan->budget, budget, notices);
        budget_find_unheld(&(struct budget){ .cpu_percent = plan->limits.value[LIMIT_CPU] }, limits,
                           notices);
    }
}
