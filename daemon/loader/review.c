#include "daemon/loader/review.h"

#include "daemon/loader/review_plans.h"
#include "daemon/server/admission/request.h"
#include "daemon/server/config/unheld.h"
#include "lib/base/core_pattern.h"
#include "proto/platform.h"

#include <errno.h>
#include <grp.h>
#include <inttypes.h>
#include <pwd.h>

#define UIDS_LEAST 2 /* one for every jail's pid 1, and one for a call */

static bool in_range(const struct config *config, int64_t id)
{
    return id >= config->uid_first && id < config->uid_first + config->uid_count;
}

int review_uids(const struct config *config, struct error *err)
{
    AUTO_FCLOSE FILE *users = fopen("/etc/passwd", "re");
    AUTO_FCLOSE FILE *groups = fopen("/etc/group", "re");

    if (platform.is_rootless)
        return 0;
    for (const struct passwd *user; users && (user = fgetpwent(users));)
        if (in_range(config, user->pw_uid))
            return error_set(err, EINVAL,
                             "the user %s has an id in the range for calls; configure \"uids\"",
                             user->pw_name);
    for (const struct group *group; groups && (group = fgetgrent(groups));)
        if (in_range(config, group->gr_gid))
            return error_set(err, EINVAL,
                             "the group %s has an id in the range for calls; configure \"uids\"",
                             group->gr_name);
    return 0;
}

static char *name_entry(const struct ceiling *ceiling)
{
    if (ceiling->uid >= 0)
        return must_printf("the entry for user %" PRId64, ceiling->uid);
    if (ceiling->gid >= 0)
        return must_printf("the entry for group %" PRId64, ceiling->gid);
    return must_strdup("the entry for everyone else");
}

static void find_ceiling_faults(const struct settings *settings, const struct ceiling *ceiling,
                                struct strv *faults)
{
    AUTO_FREE char *entry = name_entry(ceiling);
    struct error err;

    STRV_FOREACH (name, &ceiling->policies)
        if (!policy_set_find(&settings->policies, *name, &err))
            strv_take(faults, must_printf("\"policies\" in %s: %s", entry, err.message));
    for (size_t i = 0; i < ceiling->tenant_budget_count; i++) {
        const char *name = ceiling->tenant_budgets[i].name;
        if (!stage_name_is_valid(name) || !ceiling_allows_tenant(ceiling, name))
            strv_take(faults, must_printf("\"tenantBudgets\" in %s: \"%.200s\" is no tenant that "
                                          "\"tenants\" allows",
                                          entry, name));
    }
    review_plans(settings, ceiling, entry, faults);
}

void review_find_faults(const struct settings *settings, struct strv *faults)
{
    const struct config *config = settings->config;
    struct error err;

    for (size_t i = 0; i < config->ceiling_count; i++)
        find_ceiling_faults(settings, &config->ceilings[i], faults);
    if (config->uid_count < UIDS_LEAST)
        strv_take(faults, must_printf("\"uids\": a \"count\" below %d leaves no uid for a call",
                                      UIDS_LEAST));
    if (review_uids(config, &err) < 0)
        strv_add(faults, err.message);
}

static void find_ceiling_unheld(const struct ceiling *ceiling, struct strv *notices)
{
    AUTO_FREE char *entry = name_entry(ceiling);
    AUTO_FREE char *callers = must_printf("\"budget\" in %s", entry);
    AUTO_FREE char *tenants = must_printf("\"tenantBudget\" in %s", entry);

    budget_find_unheld(&ceiling->budget, callers, notices);
    budget_find_unheld(&ceiling->tenant_budget, tenants, notices);
    for (size_t i = 0; i < ceiling->tenant_budget_count; i++) {
        const struct tenant_budget *one = &ceiling->tenant_budgets[i];
        AUTO_FREE char *name = must_printf("the budget of \"%.200s\" in %s", one->name, entry);
        budget_find_unheld(&one->budget, name, notices);
    }
    if (ceiling->limits.value[LIMIT_CPU] != LIMIT_UNSET) {
        AUTO_FREE char *limits = must_printf("\"limits\" in %s", entry);
        budget_find_unheld(&(struct budget){ .cpu_percent = 1 }, limits, notices);
    }
    review_plans_unheld(ceiling, entry, notices);
}

void review_find_unheld(const struct settings *settings, struct strv *notices)
{
    const struct config *config = settings->config;

    budget_find_unheld(&config->stated_budget, "the host's \"budget\"", notices);
    for (size_t i = 0; i < config->ceiling_count; i++)
        find_ceiling_unheld(&config->ceilings[i], notices);
    if (core_pattern_is_socket() > 0)
        strv_add(notices, CORE_SOCKET_NOTICE);
}
