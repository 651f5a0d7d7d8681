#include "lib/policy/policy_fold.h"

#include "lib/network/request_rule.h"
#include "lib/policy/pattern.h"
#include "lib/policy/policy_secret.h"
#include "lib/text/spelling.h"
#include "lib/wildcard/wildcard.h"

#include <errno.h>
#include <inttypes.h>
#include <sha2.h>
#include <stdlib.h>
#include <string.h>

#define SYSCALLS_NAME_MAX 64
#define EVERY_PATH "**"

static void replace(char **field, char *owned)
{
    free(*field);
    *field = owned;
}

/* Adds `value`, in place of an entry whose first `compared` bytes are the same. */
static int list_put(struct traced_list *list, const struct node *node, const char *value,
                    size_t compared)
{
    for (size_t i = 0; i < list->values.count; i++)
        if (strncmp(list->values.items[i], value, compared) == 0) {
            replace(&list->values.items[i], must_strdup(value));
            replace(&list->origins.items[i], node_origin(node));
            return 0;
        }
    if (list->values.count == POLICY_LIST_MAX)
        return node_refuse(node, "a list has at most %d entries, with those that it inherits",
                           POLICY_LIST_MAX);
    strv_add(&list->values, value);
    strv_take(&list->origins, node_origin(node));
    return 0;
}

/* What a shell would expand or trim is refused: taken as it stands, it would hide or protect
 * nothing. */
static const char *path_problem(const char *path, bool is_guard)
{
    if (!path[0])
        return "a path cannot be empty; \".\" is the workspace";
    if (strlen(path) >= PATH_MAX)
        return "this path is too long";
    if (path[0] == ' ' || path[strlen(path) - 1] == ' ')
        return "this path starts or ends with a space";
    if (!is_guard && wildcard_is_in(path))
        return "a granted path cannot have wildcards: name each file, or their folder";
    if (path[0] == '$' || (path[0] == '~' && path[1] && path[1] != '/'))
        return "variables and ~USER are not expanded: write ~/ for the caller's home";
    return pattern_problem(path);
}

static int read_paths(const struct node *node, const struct key *key, void *list)
{
    bool is_guard = str_equal(key->name, "protect") || str_equal(key->name, "hide");
    int r = node_expect(node, JSON_ARRAY);

    for (struct node item = { 0 }; r >= 0 && node_next(node, &item);) {
        if (node_expect(&item, JSON_STRING) < 0)
            return -EINVAL;
        const char *path = json_string_value(item.json), *problem = path_problem(path, is_guard);
        r = problem ? node_refuse(&item, "%s", problem)
                    : list_put(list, &item, path, strlen(path) + 1);
    }
    return r;
}

static int refuse_lift(const struct node *item, const struct strv *inherited, const char *adjective)
{
    const char *path = json_string_value(item->json);
    const char *nearest =
        spelling_nearest(path, (const char *const *)inherited->items, inherited->count);

    if (nearest)
        return node_refuse(item, "this policy inherits no %s path \"%.200s\"; did you mean \"%s\"?",
                           adjective, path, nearest);
    return node_refuse(item,
                       "this policy inherits no %s path \"%.200s\"; `tooljail policy show` lists "
                       "those of the policy that it extends",
                       adjective, path);
}

static void list_drop(struct traced_list *list, const bool *dropped)
{
    struct traced_list kept = { 0 };

    for (size_t i = 0; i < list->values.count; i++)
        if (!dropped[i]) {
            strv_add(&kept.values, list->values.items[i]);
            strv_add(&kept.origins, list->origins.items[i]);
        }
    strv_done(&list->values);
    strv_done(&list->origins);
    *list = kept;
}

/* Takes the entries that the file lists under `key` out of what it inherits. */
static int lift(struct traced_list *list, const struct document *document, const char *key,
                const char *adjective, unsigned flags)
{
    bool dropped[POLICY_LIST_MAX] = { false };
    struct node node;

    if (!node_find(&document->root, key, &node))
        return 0;
    if (node_expect(&node, JSON_ARRAY) < 0)
        return -EINVAL;
    for (struct node item = { 0 }; node_next(&node, &item);) {
        if (node_expect(&item, JSON_STRING) < 0)
            return -EINVAL;
        const char *path = json_string_value(item.json);
        bool all = str_equal(path, EVERY_PATH), found = all;
        for (size_t i = 0; i < list->values.count; i++)
            if (all || str_equal(list->values.items[i], path))
                found = dropped[i] = true;
        if (!found && !(flags & FOLD_WITHOUT_BASE))
            return refuse_lift(&item, &list->values, adjective);
    }
    list_drop(list, dropped);
    return 0;
}

/* policy_fold has read it before the others, so that the order of keys means nothing. */
static int read_lifted(UNUSED const struct node *node, UNUSED const struct key *key,
                       UNUSED void *target)
{
    return 0;
}

static int read_grants(const struct node *node, const struct key *key, void *list)
{
    int (*normalize)(const char *text, char **ret_normal, struct error *err) =
        str_equal(key->name, "allowHosts") ? host_pattern_normalize : request_rule_normalize;
    int r = node_expect(node, JSON_ARRAY);

    for (struct node item = { 0 }; r >= 0 && node_next(node, &item);) {
        AUTO_FREE char *normal = NULL;
        if (node_expect(&item, JSON_STRING) < 0)
            return -EINVAL;
        if (normalize(json_string_value(item.json), &normal, node->document->err) < 0)
            return node_blame(&item);
        r = list_put(list, &item, normal, strlen(normal) + 1);
    }
    return r;
}

static int read_secrets(const struct node *node, UNUSED const struct key *key, void *list)
{
    int r = node_expect(node, JSON_ARRAY);

    for (struct node item = { 0 }; r >= 0 && node_next(node, &item);) {
        AUTO_FREE char *entry = policy_secret_read(&item);
        r = entry ? list_put(list, &item, entry, strlen(entry) + 1) : -EINVAL;
    }
    return r;
}

static int read_env(const struct node *node, UNUSED const struct key *key, void *list)
{
    int r = node_expect(node, JSON_OBJECT);

    for (struct node item = { 0 }; r >= 0 && node_next(node, &item);) {
        if (!item.key[0] || strchr(item.key, '='))
            return node_refuse(&item, "a variable's name cannot be empty or hold \"=\"");
        if (node_expect(&item, JSON_STRING) < 0)
            return -EINVAL;
        AUTO_FREE char *entry = must_printf("%s=%s", item.key, json_string_value(item.json));
        r = list_put(list, &item, entry, strlen(item.key) + 1);
    }
    return r;
}

static int read_workspace(const struct node *node, UNUSED const struct key *key, void *target)
{
    const char *access = json_string_value(node->json);
    struct policy *policy = target;

    if (!access || (!str_equal(access, "read") && !str_equal(access, "write")))
        return node_refuse(node, "\"workspace\" is \"read\" or \"write\"");
    policy->workspace_writable = str_equal(access, "write");
    replace(&policy->workspace_origin, node_origin(node));
    return 0;
}

static int read_syscalls(const struct node *node, const struct key *key, void *target)
{
    struct policy *policy = target;

    if (key_string(node, key, (void *)&policy->syscalls) < 0)
        return -EINVAL;
    if (!policy->syscalls[0] || strlen(policy->syscalls) > SYSCALLS_NAME_MAX ||
        strchr(policy->syscalls, '/'))
        return node_refuse(node, "\"syscalls\" is an installed list's name, such as \"strict\"");
    replace(&policy->syscalls_origin, node_origin(node));
    return 0;
}

static int read_limits(const struct node *node, UNUSED const struct key *key, void *target)
{
    struct policy *policy = target;

    if (node_expect(node, JSON_OBJECT) < 0)
        return -EINVAL;
    for (struct node item = { 0 }; node_next(node, &item);) {
        enum limit limit = 0;
        int64_t value = 0;
        if (node_limit(&item, &limit, &value) < 0)
            return -EINVAL;
        policy->limits.value[limit] = value;
        replace(&policy->limit_origins[limit], node_origin(&item));
    }
    return 0;
}

static const struct key keys[] = {
    { .name = "$schema", key_ignored },
    { .name = "extends", key_ignored }, /* policy.c has followed it */
    { .name = "description", key_string, offsetof(struct policy, description) },
    { .name = "workspace", read_workspace },
    { .name = "read", read_paths, offsetof(struct policy, read) },
    { .name = "write", read_paths, offsetof(struct policy, write) },
    { .name = "protect", read_paths, offsetof(struct policy, protect) },
    { .name = "hide", read_paths, offsetof(struct policy, hide) },
    { .name = "unprotect", read_lifted },
    { .name = "unhide", read_lifted },
    { .name = "env", read_env, offsetof(struct policy, env) },
    { .name = "allowHosts", read_grants, offsetof(struct policy, hosts) },
    { .name = "allowRequests", read_grants, offsetof(struct policy, requests) },
    { .name = "secrets", read_secrets, offsetof(struct policy, secrets) },
    { .name = "syscalls", read_syscalls },
    { .name = "limits", read_limits },
    { 0 },
};

int policy_fold(struct policy *policy, const struct document *document, unsigned flags)
{
    const json_t *limits = json_object_get(document->root.json, "limits");

    replace(&policy->description, NULL); /* it describes one file and is not inherited */
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (json_object_get(limits, limit_infos[limit].key))
            policy->limit_is_own[limit] = flags & FOLD_OWN;
    if (lift(&policy->protect, document, "unprotect", "protected", flags) < 0 ||
        lift(&policy->hide, document, "unhide", "hidden", flags) < 0)
        return -EINVAL;
    return node_read(&document->root, keys, policy);
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The order of a list means nothing, so it does not change the digest. */
static void digest_list(FILE *out, const char *name, const struct traced_list *list)
{
    const char *sorted[POLICY_LIST_MAX];

    for (size_t i = 0; i < list->values.count; i++)
        sorted[i] = list->values.items[i];
    qsort((void *)sorted, list->values.count, sizeof(sorted[0]), compare_strings);
    for (size_t i = 0; i < list->values.count; i++)
        fprintf(out, "%s %s%c", name, sorted[i], '\0');
}

static void set_digest(struct policy *policy)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = must(open_memstream(&text, &size));
    char hex[SHA256_DIGEST_STRING_LENGTH];

    fprintf(out, "workspace %d%c", policy->workspace_writable, '\0');
    fprintf(out, "syscalls %s%c", policy->syscalls, '\0');
    for (const struct key *key = keys; key->name; key++)
        if (key->read == read_paths || key->read == read_env || key->read == read_grants ||
            key->read == read_secrets)
            digest_list(out, key->name, (const void *)((const char *)policy + key->offset));
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (policy->limits.value[limit] != LIMIT_UNSET)
            fprintf(out, "%s %" PRId64 "%c", limit_infos[limit].key, policy->limits.value[limit],
                    '\0');
    fclose(out);
    SHA256Data(must(text), size, hex);
    snprintf(policy->digest, sizeof(policy->digest), "sha256:%s", hex);
}

void policy_finish(struct policy *policy)
{
    if (!policy->workspace_origin)
        policy->workspace_origin = must_strdup(POLICY_DEFAULT_ORIGIN);
    if (!policy->syscalls) {
        policy->syscalls = must_strdup("default");
        policy->syscalls_origin = must_strdup(POLICY_DEFAULT_ORIGIN);
    }
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (policy->limits.value[limit] == LIMIT_UNSET && limit_infos[limit].default_value) {
            policy->limits.value[limit] = limit_infos[limit].default_value;
            policy->limit_origins[limit] = must_strdup(POLICY_DEFAULT_ORIGIN);
        }
    set_digest(policy);
}
