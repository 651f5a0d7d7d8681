/* Which entry of the configuration a caller gets, and what it allows. */
#include "lib/policy/config.h"

#include <fnmatch.h>

const struct ceiling *config_ceiling(const struct config *config, uid_t uid, gid_t gid,
                                     const gid_t *groups, size_t group_count)
{
    const struct ceiling *by_group = NULL;
    const struct ceiling *otherwise = config->has_callers ? NULL : &config->default_ceiling;

    for (size_t i = 0; i < config->ceiling_count; i++) {
        const struct ceiling *entry = &config->ceilings[i];
        bool member = entry->gid == gid;
        if (entry->uid == uid)
            return entry;
        for (size_t j = 0; j < group_count; j++)
            member |= entry->gid == groups[j];
        if (member && !by_group)
            by_group = entry;
        if (entry->uid < 0 && entry->gid < 0)
            otherwise = entry;
    }
    if (uid == 0)
        return &config->root_ceiling;
    return by_group ? by_group : otherwise;
}

bool ceiling_allows_tenant(const struct ceiling *ceiling, const char *tenant)
{
    STRV_FOREACH (pattern, &ceiling->tenants)
        if (fnmatch(*pattern, tenant, 0) == 0)
            return true;
    return false;
}

bool ceiling_allows_policy(const struct ceiling *ceiling, const char *name)
{
    return ceiling->any_policy || strv_contains(&ceiling->policies, name);
}

const struct budget *ceiling_tenant_budget(const struct ceiling *ceiling, const char *tenant)
{
    for (size_t i = 0; i < ceiling->tenant_budget_count; i++)
        if (str_equal(ceiling->tenant_budgets[i].name, tenant))
            return &ceiling->tenant_budgets[i].budget;
    return &ceiling->tenant_budget;
}
