/* The methods that show what a call would be given, for `tooljail policy` and `tooljail why`. */

#include "daemon/server/admission/permit.h"
#include "daemon/server/receipts/receipt.h"
#include "daemon/server/wire/methods.h"
#include "lib/policy/policy_flatten.h"

#include <string.h>

/* Paths from the host need not be UTF-8. */
static json_t *text(const char *bytes)
{
    json_t *string = json_string(bytes);

    return string ? string : varlink_printable(bytes);
}

json_t *text_array(const struct strv *list)
{
    json_t *array = must(json_array());

    STRV_FOREACH (item, list)
        json_array_append_new(array, text(*item));
    return array;
}

/* A policy that extends one which the caller may not use is shown without that one's text. */
static json_t *describe_policy(const struct policy *policy, const struct ceiling *ceiling)
{
    struct policy_file file = { policy->path, policy->text, strlen(policy->text) };
    AUTO_FREE char *extends = NULL;
    AUTO_FREE char *flat = NULL;
    struct error ignored; /* it was read before */

    if (policy_file_extends(&file, &extends, &ignored) < 0 ||
        (extends && !ceiling_allows_policy(ceiling, extends)))
        flat = policy_flatten(policy);
    return json_pack("{so so so}", "name", text(policy->name), "path", text(policy->path), "text",
                     text(flat ? flat : policy->text));
}

int method_get_policies(struct connection *connection, json_t *parameters UNUSED, struct error *err)
{
    const struct settings *settings = current_settings;
    const struct ceiling *ceiling = permit_find_ceiling(connection_caller(connection), err);
    AUTO_STRV struct strv used_lists = { 0 };

    if (!ceiling)
        return -err->code;
    json_t *policies = must(json_array()), *lists = must(json_array());
    for (size_t i = 0; i < settings->policies.count; i++) {
        const struct policy *policy = settings->policies.items[i];
        if (!ceiling_allows_policy(ceiling, policy->name))
            continue;
        json_array_append_new(policies, describe_policy(policy, ceiling));
        strv_add(&used_lists, policy->syscalls);
    }
    for (size_t i = 0; i < settings->filters.count; i++) {
        const char *name = settings->filters.items[i].name;
        if (ceiling->any_policy || strv_contains(&used_lists, name))
            json_array_append_new(lists, text(name));
    }
    connection_reply(connection,
                     must(json_pack("{so so}", "policies", policies, "syscallLists", lists)));
    return 0;
}

static json_t *describe_rule(const struct rule *rule)
{
    json_t *object = must(json_pack("{ss so so sb}", "kind", rule_kind_names[rule->kind], "path",
                                    text(rule->path), "origin", text(rule->origin), "optional",
                                    rule->flags & RULE_OPTIONAL));

    if (rule->flags & RULE_FIRM)
        json_object_set_new(object, "firm", json_true());
    if (rule->flags & RULE_OUTSIDE_WORKSPACE)
        json_object_set_new(object, "outsideWorkspace", json_true());
    if (rule->flags & RULE_CACHE)
        json_object_set_new(object, "cache", json_true());
    return object;
}

json_t *describe_secrets(const struct grants *grants)
{
    json_t *array = must(json_array());

    for (size_t i = 0; i < grants->secret_count; i++)
        json_array_append_new(array, json_pack("{ss so}", "name", grants->secrets[i].name, "hosts",
                                               text_array(&grants->secrets[i].hosts)));
    return array;
}

static json_t *describe_patterns(const struct strv *patterns, const struct strv *origins)
{
    json_t *array = must(json_array());

    for (size_t i = 0; i < patterns->count; i++)
        json_array_append_new(array, json_pack("{so so}", "pattern", text(patterns->items[i]),
                                               "origin", text(origins->items[i])));
    return array;
}

static json_t *describe(const struct permit *permit)
{
    const struct jail_spec *spec = &permit->spec;
    const char *rootfs = jail_spec_rootfs(spec);
    json_t *rules = must(json_array()), *view = must(json_array());

    for (size_t i = 0; i < spec->rule_count; i++)
        if (!(spec->rules[i].flags & RULE_ROOTFS))
            json_array_append_new(rules, describe_rule(&spec->rules[i]));
    STRV_FOREACH (path, &permit->settings->view_paths)
        if (!rootfs || path_within(*path, "/sys"))
            json_array_append_new(view, text(*path));
    return must(json_pack(
        "{so sb sb so sb so so so so so so* so so so so so}", "policy", text(permit->policy->name),
        "actsAsOwner", permit->caller->identity.acts_as_owner, "workspaceWritable",
        spec->n.workspace_writable, "workspaceOrigin", text(permit->policy->workspace_origin),
        "staged", spec->stage.verb != STAGE_NONE, "rules", rules, "readRoots",
        spec->n.any_path ? json_null() : text_array(&spec->read_roots), "writeRoots",
        spec->n.any_path ? json_null() : text_array(&spec->write_roots), "socket",
        text(spec->socket), "view", view, "rootfs", rootfs ? text(rootfs) : NULL, "hosts",
        describe_patterns(&permit->hosts.values, &permit->hosts.origins), "requests",
        describe_patterns(&permit->grants.requests, &permit->request_origins), "secrets",
        describe_secrets(&permit->grants), "ceilingHosts", text_array(&permit->ceiling->hosts),
        "limits", receipt_limits(&permit->limits)));
}

int method_explain(struct connection *connection, json_t *parameters, struct error *err)
{
    struct request request;
    struct permit *permit = NULL;
    int r = request_decode(json_object_get(parameters, "request"), false, &request, err);

    if (r == 0)
        r = permit_new(connection_caller(connection), &request, &permit, err);
    if (r == 0)
        connection_reply(connection, describe(permit));
    permit_unref(permit);
    request_done(&request);
    return r;
}
