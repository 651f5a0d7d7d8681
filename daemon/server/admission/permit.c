#include "daemon/server/admission/permit.h"

#include "daemon/server/admission/lifting.h"
#include "daemon/server/admission/permit_network.h"
#include "daemon/server/cgroups/cgroup.h"
#include "lib/policy/pattern.h"
#include "lib/wildcard/wildcard.h"
#include "proto/platform.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#define TENANT_MARK "{tenant}"
#define LIFETIME_DEFAULT_USEC (USEC_PER_SEC * 3600 * 24)

int permit_check_tenant(const struct ceiling *ceiling, const char *tenant, struct error *err)
{
    if (ceiling_allows_tenant(ceiling, tenant))
        return 0;
    return error_set(err, EPERM, "your ceiling does not allow the tenant \"%s\"", tenant);
}

bool permit_is_for_metrics(const struct caller *caller)
{
    return caller->identity.uid == current_settings->config->metrics_uid;
}

const struct ceiling *permit_find_ceiling(const struct caller *caller, struct error *err)
{
    const struct identity *who = &caller->identity;
    const struct config *config = current_settings->config;
    /* A user is to a rootless supervisor what root is to the service. */
    uid_t uid = platform.is_rootless && !config->has_callers ? 0 : who->uid;
    const struct ceiling *ceiling =
        config_ceiling(config, uid, who->gid, who->groups, who->group_count);

    if (permit_is_for_metrics(caller)) {
        error_set(err, EPERM, "uid %u is the user of \"metrics\", and may only read those",
                  who->uid);
        return NULL;
    }
    if (!ceiling)
        error_set(err, EPERM,
                  "the configuration's \"callers\" has no entry for uid %u or its groups",
                  who->uid);
    return ceiling;
}

const struct ceiling *permit_tenants_ceiling(const struct caller *caller, const char *tenant,
                                             struct error *err)
{
    return ceiling_of_tenant(permit_find_ceiling(caller, err), tenant);
}

/* Unlike policy_set_find, suggests no other names. */
static int check_installed(const struct policy_set *set, const char *name, struct error *err)
{
    if (policy_set_find(set, name, err))
        return 0;
    return error_set(err, EINVAL, "the policy \"%.200s\" is in your ceiling but is not installed",
                     name);
}

/* By name, before any policy is looked for: a caller learns nothing of those it may not use. */
static int check_policy_name(const struct request *request, const struct ceiling *ceiling,
                             const struct policy_set *set, struct error *err)
{
    AUTO_FREE char *extends = NULL;

    if (request->policy && !ceiling_allows_policy(ceiling, request->policy))
        return error_set(err, EPERM, "%s does not allow the policy \"%.200s\"",
                         blame_for_policy(ceiling, request->policy).text, request->policy);
    if (!request->policy && !ceiling->own_policies)
        return error_set(err, EPERM, "your ceiling does not allow policy files of your own");
    if (ceiling->any_policy)
        return 0;
    if (request->policy)
        return check_installed(set, request->policy, err);
    if (policy_file_extends(&request->policy_files[request->policy_file_count - 1], &extends, err) <
        0)
        return -EINVAL;
    if (!extends || !ceiling_allows_policy(ceiling, extends))
        return error_set(err, EPERM,
                         "%s does not allow the policy \"%.200s\": it must extend one "
                         "that is allowed",
                         blame_for_policy(ceiling, extends).text, request->policy_files[0].name);
    return check_installed(set, extends, err);
}

static int check_kept(const struct permit *permit, const struct traced_list *kept,
                      const struct traced_list *inherited, const char *key, struct error *err)
{
    const struct policy *own = permit->own_policy;

    STRV_FOREACH (path, &inherited->values)
        if (!strv_contains(&kept->values, *path))
            return error_set(err, EPERM,
                             "%s does not allow \"%s\" to %s \"%.200s\", which it inherits "
                             "from \"%s\"",
                             blame_for_policy(permit->ceiling, NULL).text, own->name, key, *path,
                             own->base);
    return 0;
}

/* Where the ceiling lists policies, a caller's own must be no looser than the one it extends. */
static int check_own_policy(struct permit *permit, struct error *err)
{
    const struct policy *own = permit->own_policy;

    permit->base = policy_set_find(&permit->settings->policies, own->base, err);
    if (!permit->base || !str_equal(own->syscalls, permit->base->syscalls) ||
        own->workspace_writable > permit->base->workspace_writable)
        return error_set(err, EPERM,
                         "%s does not allow \"%s\" to change the system calls of \"%s\" or to "
                         "make its workspace writable",
                         blame_for_policy(permit->ceiling, NULL).text, own->name, own->base);
    if (check_kept(permit, &own->protect, &permit->base->protect, "unprotect", err) < 0)
        return -EPERM;
    return check_kept(permit, &own->hide, &permit->base->hide, "unhide", err);
}

/* A receipt must not pass a caller's file off as the installed policy of the same name. A caller
 * that may not use all of them must not learn from this which there are. */
static void tell_apart(const struct permit *permit, struct policy *own)
{
    struct error err;

    if (permit->ceiling->any_policy
            ? policy_set_find(&permit->settings->policies, own->name, &err) != NULL
            : !policy_names_file(own->name)) {
        AUTO_FREE char *name = own->name;
        own->name = must_printf("./%s", name);
    }
}

static int choose_policy(const struct request *request, struct permit *permit, struct error *err)
{
    const struct policy_set *set = &permit->settings->policies;

    if (check_policy_name(request, permit->ceiling, set, err) < 0)
        return -err->code;
    if (request->policy)
        permit->policy = policy_set_find(set, request->policy, err);
    else if (policy_from_files(set, request->policy_files, request->policy_file_count,
                               &permit->own_policy, err) == 0)
        permit->policy = permit->own_policy;

    const struct policy *policy = permit->policy;
    if (!policy ||
        (permit->own_policy && !permit->ceiling->any_policy && check_own_policy(permit, err) < 0))
        return -err->code;
    permit->is_own_policy = permit->own_policy != NULL;
    permit->needs_any_policy = permit->is_own_policy && !permit->base;
    if (permit->own_policy)
        tell_apart(permit, permit->own_policy);
    permit->filter = filter_set_find(&permit->settings->filters, policy->syscalls, err);
    if (!permit->filter)
        return error_set(err, EINVAL, "%s: %s", policy->syscalls_origin, err->message);
    return 0;
}

/* What the caller asked for is refused above the ceiling. What it did not ask for, an installed
 * policy's default, comes down to the ceiling. */
int permit_choose_limits(const struct request *request, struct permit *permit, struct error *err)
{
    int64_t *chosen = permit->limits.value;

    for (enum limit i = 0; i < LIMIT_COUNT; i++) {
        int64_t asked = request->limits.value[i], most = permit->ceiling->limits.value[i];
        bool own = asked != LIMIT_UNSET || permit->policy->limit_is_own[i];
        chosen[i] = asked != LIMIT_UNSET ? asked : permit->policy->limits.value[i];
        if (i == LIMIT_TIMEOUT && request->opens_session && asked == LIMIT_UNSET) {
            chosen[i] = LIFETIME_DEFAULT_USEC; /* the policy's is for each command */
            own = false;
        }
        if (own && most != LIMIT_UNSET && chosen[i] > most)
            return error_set(err, EPERM, "%s (%s) %s is above %s of %s", limit_infos[i].key,
                             limit_infos[i].wire_name,
                             unit_format(limit_infos[i].unit, chosen[i]).text,
                             blame_for_limit(permit->ceiling, i).text,
                             unit_format(limit_infos[i].unit, most).text);
        if (chosen[i] <= LIMIT_UNSET || (most != LIMIT_UNSET && chosen[i] > most))
            chosen[i] = most;
    }
    if (chosen[LIMIT_MEMORY_HIGH] >= chosen[LIMIT_MEMORY])
        chosen[LIMIT_MEMORY_HIGH] = LIMIT_UNSET;
    return 0;
}

/* A policy's grants may be missing. Only the mount plan can tell whether one lies in the workspace.
 */
static unsigned policy_rule_flags(const struct permit *permit, enum rule_kind kind,
                                  const char *path)
{
    const struct policy *base = permit->base;

    if (kind == RULE_WRITE && base && !base->workspace_writable &&
        !strv_contains(&base->write.values, path))
        return RULE_OPTIONAL | RULE_OUTSIDE_WORKSPACE;
    return RULE_OPTIONAL;
}

/* A policy's relative guards stay relative, and hold in every granted folder. */
static int add_rule(const struct request *request, struct permit *permit, enum rule_kind kind,
                    const char *path, const char *policy_origin, struct error *err)
{
    const char *origin = policy_origin ? policy_origin : rule_kind_names[kind];
    unsigned flags = policy_origin ? policy_rule_flags(permit, kind, path) : 0;
    bool tilde = str_equal(path, "~") || str_starts(path, "~/");
    const char *base = tilde ? request->caller_home : request->workspace;

    if (path[0] == '/' || (!tilde && policy_origin && kind >= RULE_PROTECT)) {
        jail_spec_add_rule(&permit->spec, kind, path, origin, flags);
        return 0;
    }
    if (!base)
        return error_set(err, EINVAL, "%s: \"%s\" needs a request with \"%s\"", origin, path,
                         tilde ? "callerHome" : "workspace");
    AUTO_FREE char *whole = must_printf("%s%s%s", base, tilde ? "" : "/", path + tilde);
    const char *problem =
        kind >= RULE_PROTECT && wildcard_is_in(path) ? pattern_problem(whole) : NULL;
    if (problem)
        return error_set(err, EINVAL, "%s: \"%.300s\": %s", origin, whole, problem);
    jail_spec_add_rule(&permit->spec, kind, whole, origin, flags);
    return 0;
}

/* A rule such as .cargo/credentials.toml holds in every grant, and the cache may be .cargo itself.
 */
static void hide_in_cache(struct permit *permit, const char *cache)
{
    const struct traced_list *hidden = &permit->policy->hide;
    AUTO_FREE char *copy = must_strdup(cache);
    AUTO_FREE char *folder = must_printf("%s/", basename(copy));

    for (size_t i = 0; i < hidden->values.count; i++) {
        const char *rule = hidden->values.items[i];
        rule += str_starts(rule, "**/") ? strlen("**/") : 0;
        if (!str_starts(rule, folder))
            continue;
        AUTO_FREE char *path = must_printf("%s/%s", copy, rule + strlen(folder));
        jail_spec_add_rule(&permit->spec, RULE_HIDE, path, hidden->origins.items[i], RULE_OPTIONAL);
    }
}

static int add_cache(const struct request *request, struct permit *permit, const char *path,
                     struct error *err)
{
    struct jail_spec *spec = &permit->spec;

    if (add_rule(request, permit, RULE_READ, path, NULL, err) < 0)
        return -err->code;
    struct rule *rule = &spec->rules[spec->rule_count - 1];
    rule->flags |= RULE_CACHE;
    free(rule->origin);
    rule->origin = must_strdup("cache");
    hide_in_cache(permit, rule->path);
    return 0;
}

static int choose_rules(const struct request *request, struct permit *permit, struct error *err)
{
    static const struct strv none;
    const struct policy *policy = permit->policy;
    const struct {
        enum rule_kind kind;
        const struct traced_list *of_policy;
        const struct strv *of_request;
    } lists[] = { { RULE_WRITE, &policy->write, &request->write },
                  { RULE_READ, &policy->read, &request->read },
                  { RULE_PROTECT, &policy->protect, &none },
                  { RULE_HIDE, &policy->hide, &request->hide } };
    struct jail_spec *spec = &permit->spec;
    int r = 0;

    if (request->workspace)
        jail_spec_add_rule(spec, RULE_WORKSPACE, request->workspace, "workspace", 0);
    if (request->workspace_at)
        spec->workspace_at = must_strdup(request->workspace_at);
    if (request->caller_home)
        spec->caller_home = must_strdup(request->caller_home);
    if (request->config_home)
        spec->config_home = must_strdup(request->config_home);
    if (request->git_config)
        spec->git_config = must_strdup(request->git_config);
    if (request->home)
        jail_spec_add_rule(spec, RULE_HOME, request->home, "home", 0);
    if (request->rootfs) { /* it may lie in a writable grant */
        jail_spec_add_rule(spec, RULE_READ, request->rootfs, "rootfs", RULE_ROOTFS);
        jail_spec_add_rule(spec, RULE_PROTECT, request->rootfs, "rootfs", 0);
    }
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        const struct traced_list *traced = lists[i].of_policy;
        for (size_t k = 0; k < traced->values.count && r == 0; k++)
            r = add_rule(request, permit, lists[i].kind, traced->values.items[k],
                         traced->origins.items[k], err);
        for (size_t k = 0; k < lists[i].of_request->count && r == 0; k++)
            r = add_rule(request, permit, lists[i].kind, lists[i].of_request->items[k], NULL, err);
    }
    for (size_t i = 0; i < request->cache.count && r == 0; i++)
        r = add_cache(request, permit, request->cache.items[i], err);
    lifting_allow_missing(spec);
    STRV_FOREACH (path, &permit->settings->own_files)
        jail_spec_add_rule(spec, RULE_PROTECT, *path, "the supervisor's own files",
                           RULE_OPTIONAL | RULE_FIRM);
    STRV_FOREACH (path, &permit->settings->state_dirs)
        jail_spec_add_rule(spec, RULE_HIDE, *path, "the receipt log", RULE_OPTIONAL | RULE_FIRM);
    STRV_FOREACH (path, &permit->settings->hidden_files)
        jail_spec_add_rule(spec, RULE_HIDE, *path, "the upstream proxy's password",
                           RULE_OPTIONAL | RULE_FIRM);
    return r;
}

void permit_fill_roots(const struct strv *roots, const char *tenant, struct strv *filled)
{
    STRV_FOREACH (root, roots) {
        char *path = must_strdup(*root);
        for (const char *mark; (mark = strstr(path, TENANT_MARK));) {
            AUTO_FREE char *before = path;
            path = must_printf("%.*s%s%s", (int)(mark - before), before, tenant,
                               mark + strlen(TENANT_MARK));
        }
        strv_take(filled, path);
    }
}

static void fill_stage(struct permit *permit, const char *name)
{
    struct stage_spec *stage = &permit->spec.stage;
    const struct budget *budgets[BUDGET_LEVELS] = {
        ceiling_tenant_budget(permit->ceiling, permit->tenant_name), &permit->ceiling->budget,
        &permit->settings->config->budget
    };

    stage->verb = STAGE_USE;
    stage->owner_uid = permit->caller->identity.uid;
    snprintf(stage->tenant, sizeof(stage->tenant), "%s", permit->tenant_name);
    snprintf(stage->name, sizeof(stage->name), "%s", name ? name : "");
    for (size_t i = 0; i < BUDGET_LEVELS; i++)
        stage->budgets[i] = (struct stage_budget){ budgets[i]->stages, budgets[i]->disk_bytes };
}

/* With the bounds that the worker holds every path to. */
static void pack_spec(struct permit *permit)
{
    struct jail_spec *spec = &permit->spec;

    spec->n.any_path = permit->ceiling->any_path;
    spec->socket = must_strdup(platform.socket_path);
    permit_fill_roots(&permit->ceiling->read, permit->tenant_name, &spec->read_roots);
    permit_fill_roots(&permit->ceiling->write, permit->tenant_name, &spec->write_roots);
    jail_spec_pack(spec, &permit->packed_spec);
}

static void fill_spec(struct permit *permit, bool is_session)
{
    struct jail_spec *spec = &permit->spec;
    bool watch_memory = !platform_has("memory");

    spec->n = (struct jail_numbers){
        .workspace_writable = permit->policy->workspace_writable,
        .own_network = permit->filter->has_sockets,
        .proxy = permit->hosts.values.count > 0,
        .is_session = is_session,
        .watch_memory = watch_memory,
        .watch_tasks = !platform_has("pids"),
        .filter_offset = watch_memory ? 0 : permit->filter->watchdog_bytes,
        .memory_bytes = (uint64_t)permit->limits.value[LIMIT_MEMORY],
        .tasks = (uint64_t)permit->limits.value[LIMIT_TASKS],
        .disk_bytes = (uint64_t)permit->limits.value[LIMIT_DISK],
    };
    pack_spec(permit);
}

static struct permit *permit_begin(struct caller *caller, const char *tenant, struct error *err)
{
    struct permit *permit = permit_ref(must_calloc(1, sizeof(*permit)));

    permit->caller = caller_ref(caller);
    permit->tenant = account_of_tenant(caller->account, tenant);
    snprintf(permit->tenant_name, sizeof(permit->tenant_name), "%s", tenant);
    permit->settings = settings_ref(current_settings);
    permit->ceiling = permit_tenants_ceiling(caller, tenant, err);
    return permit;
}

int permit_for_chore(struct caller *caller, const struct stage_spec *stage,
                     struct permit **ret_permit, struct error *err)
{
    struct permit *permit = permit_begin(caller, stage->tenant[0] ? stage->tenant : "default", err);

    if (!permit->ceiling ||
        (stage->name[0] && permit_check_tenant(permit->ceiling, stage->tenant, err) < 0)) {
        permit_unref(permit);
        return -err->code;
    }
    permit->spec.stage = *stage;
    pack_spec(permit);
    *ret_permit = permit;
    return 0;
}

int permit_new(struct caller *caller, const struct request *request, struct permit **ret_permit,
               struct error *err)
{
    struct permit *permit = permit_begin(caller, request->tenant, err);

    if (!permit->ceiling || permit_check_tenant(permit->ceiling, request->tenant, err) < 0 ||
        choose_policy(request, permit, err) < 0 || permit_choose_limits(request, permit, err) < 0 ||
        permit_choose_network(request, permit, err) < 0 || choose_rules(request, permit, err) < 0) {
        permit_unref(permit);
        return -err->code;
    }
    if (request->stage || request->discards)
        fill_stage(permit, request->stage);
    fill_spec(permit, request->opens_session);
    *ret_permit = permit;
    return 0;
}

struct permit *permit_ref(struct permit *permit)
{
    permit->references++;
    return permit;
}

// NOLINTNEXTLINE(misc-no-recursion): a session is in no other
void permit_unref(struct permit *permit)
{
    if (!permit || --permit->references > 0)
        return;
    jail_spec_done(&permit->spec);
    free(permit->packed_spec.data);
    strv_done(&permit->hosts.values);
    strv_done(&permit->hosts.origins);
    strv_done(&permit->request_origins);
    grants_done(&permit->grants);
    policy_free(permit->own_policy);
    settings_unref(permit->settings);
    account_unref(permit->tenant);
    caller_unref(permit->caller);
    permit_unref(permit->session);
    free(permit);
}

void permit_apply_budgets(const struct permit *permit)
{
    if (!permit->ceiling)
        return;
    account_set_budget(permit->caller->account, &permit->ceiling->budget);
    account_set_budget(permit->tenant, ceiling_tenant_budget(permit->ceiling, permit->tenant_name));
}

void permit_blame_plan(const struct permit *permit, struct error *refusal)
{
    bool is_disk = str_starts(refusal->message, "the tenant's disk budget of ");

    if (!permit->ceiling || (!is_disk && !str_starts(refusal->message, "the tenant's budget of ")))
        return;
    const struct budget *budget = ceiling_tenant_budget(permit->ceiling, permit->tenant_name);
    size_t length = strlen(refusal->message);
    snprintf(refusal->message + length, sizeof(refusal->message) - length, "%s",
             blame_for_budget(budget, is_disk ? "disk" : "stages").text);
}

static bool identity_equal(const struct identity *a, const struct identity *b)
{
    return memcmp(a, b, offsetof(struct identity, groups) + a->group_count * sizeof(gid_t)) == 0;
}

bool permit_same_jail(const struct permit *a, const struct permit *b)
{
    return a->tenant == b->tenant && a->settings == b->settings && a->filter == b->filter &&
           cgroup_limits_equal(&a->limits, &b->limits) &&
           a->packed_spec.size == b->packed_spec.size &&
           memcmp(a->packed_spec.data, b->packed_spec.data, a->packed_spec.size) == 0 &&
           strv_equal(&a->grants.hosts, &b->grants.hosts) && !grants_need_authority(&a->grants) &&
           !grants_need_authority(&b->grants) &&
           identity_equal(&a->caller->identity, &b->caller->identity);
}
