#include "lib/policy/config.h"

#include "lib/base/layout.h"
#include "lib/network/upstream.h"
#include "lib/policy/config_values.h"
#include "lib/policy/file.h"
#include "lib/policy/plans.h"
#include "lib/text/host.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONFIG_FILE_MAX MIB
#define VALUES_MAX 65536
#define ID_MAX INT64_C(0xfffffffe)
#define CERTIFICATE_FILES_MAX 16
#define HOUR (3600 * USEC_PER_SEC)
#define PLACEHOLDER "{tenant}"

/* Lists of strings. */

/* Absolute, without doubled or trailing slashes. */
static char *as_path(const struct node *item, const char *text)
{
    AUTO_FREE char *closed = must_printf("%s/", text);

    if (text[0] != '/' || strlen(text) >= PATH_MAX)
        return bad_item(item, "is not an absolute path");
    if (strstr(closed, "/./") || strstr(closed, "/../"))
        return bad_item(item, "must not go through \".\" or \"..\"");
    char *tidy = must_calloc(strlen(text) + 1, 1), *end = tidy;
    for (const char *at = text; *at; at++)
        if (*at != '/' || (at[1] && at[1] != '/'))
            *end++ = *at;
    tidy[0] = '/';
    return tidy;
}

static char *as_root(const struct node *item, const char *text)
{
    for (const char *at = text; (at = strpbrk(at, "{}*")); at += strlen(PLACEHOLDER))
        if (!str_starts(at, PLACEHOLDER))
            return bad_item(item, "may have the placeholder " PLACEHOLDER " and no other pattern");
    return as_path(item, text);
}

static char *as_view(const struct node *item, const char *text)
{
    static const char *const kept_out[] = { DEFAULT_SOCKET, "/proc", "/sys", "/dev" };
    AUTO_FREE char *path = as_path(item, text);

    for (size_t i = 0; path && i < ARRAY_LEN(kept_out); i++)
        if (path_within(kept_out[i], path))
            return bad_item(item, "would show every jail the host's /run, /proc, /sys or /dev");
    return path ? must_strdup(path) : NULL;
}

static char *as_server(const struct node *item, const char *text)
{
    struct host host;

    if (host_parse(text, &host, item->document->err) < 0 || !host.literal)
        return bad_item(item, "is not ADDRESS or ADDRESS:PORT");
    return as_host(item, text);
}

static char *as_exception(const struct node *item, const char *text)
{
    char *exception = NULL;

    return upstream_exception_normalize(text, &exception, item->document->err) < 0 ? NULL
                                                                                   : exception;
}

static char *beside(const char *file, const char *path)
{
    return must_printf("%.*s%s", path[0] == '/' ? 0 : (int)(basename(file) - file), file, path);
}

static char *as_file(const struct node *item, const char *text)
{
    return text[0] ? beside(item->document->name, text) : bad_item(item, "names nothing");
}

static char *as_private_range(const struct node *item, const char *text)
{
    AUTO_FREE char *pattern = NULL;

    if (host_pattern_normalize(item->key, &pattern, item->document->err) < 0 ||
        host_range_check(text, item->document->err) < 0)
        return NULL;
    return must_printf("%s=%s", pattern, text);
}

static int read_roots(const struct node *node, UNUSED const struct key *key, void *list)
{
    return read_list(node, list, as_root);
}

static int read_view(const struct node *node, UNUSED const struct key *key, void *list)
{
    return read_list(node, list, as_view);
}

static int read_servers(const struct node *node, UNUSED const struct key *key, void *list)
{
    return read_list(node, list, as_server);
}

static int read_exceptions(const struct node *node, UNUSED const struct key *key, void *list)
{
    return read_list(node, list, as_exception);
}

static int read_certificates(const struct node *node, UNUSED const struct key *key, void *list)
{
    if (json_array_size(node->json) > CERTIFICATE_FILES_MAX)
        return node_refuse(node, "name at most %d files; one may hold many certificates",
                           CERTIFICATE_FILES_MAX);
    return read_list(node, list, as_file);
}

static int read_upstream(const struct node *node, const struct key *key, void *url)
{
    __attribute__((cleanup(upstream_done))) struct upstream upstream = { 0 };

    if (key_string(node, key, url) < 0)
        return -EINVAL;
    return upstream_parse(*(char **)url, &upstream, node->document->err) < 0 ? node_blame(node) : 0;
}

static int read_private_hosts(const struct node *node, UNUSED const struct key *key, void *list)
{
    int r = node_expect(node, JSON_OBJECT);

    for (struct node host = { 0 }; r >= 0 && node_next(node, &host);)
        r = read_list(&host, list, as_private_range);
    return r;
}

/* Budgets. */

static int read_tenant_budgets(const struct node *node, struct ceiling *ceiling)
{
    int r = node_expect(node, JSON_OBJECT);

    ceiling->tenant_budgets =
        must_calloc(json_object_size(node->json), sizeof(struct tenant_budget));
    for (struct node tenant = { 0 }; r >= 0 && node_next(node, &tenant);) {
        struct tenant_budget *entry = &ceiling->tenant_budgets[ceiling->tenant_budget_count++];
        *entry = (struct tenant_budget){ must_strdup(tenant.key), ceiling->tenant_budget };
        if (!tenant.key[0] || strpbrk(tenant.key, "*?["))
            return node_refuse(&tenant, "\"tenantBudgets\" takes tenants' names, not patterns");
        r = read_budget(&tenant, NULL, &entry->budget);
    }
    return r;
}

/* Ceilings. */

static int read_id(const struct node *node, const struct key *key, void *field)
{
    const char *name = json_string_value(node->json);

    if (!name && !json_is_integer(node->json))
        return node_refuse(node, "\"%s\" needs a name or a number", key->name);
    if (!name || (name[0] && !name[strspn(name, "0123456789")]))
        return key_quantity(node, key, field);
    struct strv *ids = node->document->context;
    AUTO_FREE char *label = must_printf("%s:%s", key->name, name);
    for (size_t i = 0; i + 1 < ids->count; i += 2) {
        if (str_equal(ids->items[i], label)) {
            *(int64_t *)field = strtoll(ids->items[i + 1], NULL, 10);
            return 0;
        }
    }
    const struct passwd *user = str_equal(key->name, "user") ? getpwnam(name) : NULL;
    const struct group *group = str_equal(key->name, "group") ? getgrnam(name) : NULL;
    if (!user && !group)
        return node_refuse(node, "this host has no %s \"%.64s\"", key->name, name);
    *(int64_t *)field = user ? user->pw_uid : group->gr_gid;
    strv_add(ids, label);
    strv_take(ids, must_printf("%u", user ? user->pw_uid : group->gr_gid));
    return 0;
}

static int read_maxima(const struct node *node, const struct key *key, void *field)
{
    struct limits *maxima = field;
    int r = read_limits(node, key, maxima);

    for (enum limit i = 0; i < LIMIT_COUNT; i++)
        if (maxima->value[i] == LIMIT_CEILING)
            maxima->value[i] = limit_infos[i].default_ceiling ? limit_infos[i].most : LIMIT_UNSET;
    return r;
}

static int read_later(UNUSED const struct node *node, UNUSED const struct key *key,
                      UNUSED void *field)
{
    return 0;
}

static void ceiling_init(struct ceiling *ceiling)
{
    *ceiling = (struct ceiling){
        .uid = -1,
        .gid = -1,
        .own_policies = true,
        .budget = { .weight = 100 },
        .tenant_budget = { .queued = 128, .weight = 100 },
    };
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        ceiling->limits.value[limit] = limit_infos[limit].default_ceiling;
}

/* What an absent key means. An empty list is not absent: it allows nothing. */
static void ceiling_fill(struct ceiling *ceiling, const json_t *given)
{
    ceiling->any_policy = !json_object_get(given, "policies");
    ceiling->any_path = !json_object_get(given, "read") && !json_object_get(given, "write");
    if (!json_object_get(given, "tenants"))
        strv_add(&ceiling->tenants, "*");
    if (!json_object_get(given, "hosts") && ceiling->uid == 0)
        strv_add(&ceiling->hosts, HOST_ANY);
}

static void ceiling_done(struct ceiling *ceiling)
{
    strv_done(&ceiling->tenants);
    strv_done(&ceiling->policies);
    strv_done(&ceiling->read);
    strv_done(&ceiling->write);
    strv_done(&ceiling->hosts);
    for (size_t i = 0; i < ceiling->tenant_budget_count; i++)
        free(ceiling->tenant_budgets[i].name);
    free(ceiling->tenant_budgets);
    plans_free(ceiling);
}

static int read_ceiling(const struct node *node, struct ceiling *ceiling)
{
#define AT(field) offsetof(struct ceiling, field)
    static const struct key keys[] = {
        { "user", read_id, AT(uid), UNIT_COUNT, 0, ID_MAX },
        { "group", read_id, AT(gid), UNIT_COUNT, 0, ID_MAX },
        { .name = "tenants", read_names, AT(tenants) },
        { .name = "policies", read_names, AT(policies) },
        { .name = "ownPolicies", key_bool, AT(own_policies) },
        { .name = "read", read_roots, AT(read) },
        { .name = "write", read_roots, AT(write) },
        { .name = "hosts", read_hosts, AT(hosts) },
        { .name = "limits", read_maxima, AT(limits) },
        { .name = "budget", read_budget, AT(budget) },
        { .name = "tenantBudget", read_budget, AT(tenant_budget) },
        { .name = "tenantBudgets", read_later }, /* it builds on "tenantBudget" */
        { .name = "plans", read_later },         /* and this on all the others */
        { 0 },
    };
#undef AT
    struct node later;

    ceiling_init(ceiling);
    if (node_read(node, keys, ceiling) < 0)
        return -EINVAL;
    if (ceiling->uid >= 0 && ceiling->gid >= 0)
        return node_refuse(node, "an entry names a \"user\" or a \"group\", not both");
    ceiling_fill(ceiling, node->json);
    if (node_find(node, "tenantBudgets", &later) && read_tenant_budgets(&later, ceiling) < 0)
        return -EINVAL;
    return node_find(node, "plans", &later) ? plans_read(&later, ceiling) : 0;
}

static int read_callers(const struct node *node, UNUSED const struct key *key, void *target)
{
    struct config *config = target;

    if (node_expect(node, JSON_ARRAY) < 0)
        return -EINVAL;
    config->has_callers = true;
    config->ceilings = must_calloc(json_array_size(node->json), sizeof(struct ceiling));
    for (struct node entry = { 0 }; node_next(node, &entry);) {
        struct ceiling *ceiling = &config->ceilings[config->ceiling_count++];
        if (read_ceiling(&entry, ceiling) < 0)
            return -EINVAL;
        for (const struct ceiling *earlier = config->ceilings; earlier < ceiling; earlier++)
            if (earlier->uid == ceiling->uid && earlier->gid == ceiling->gid)
                return node_refuse(&entry, "an earlier entry is for the same callers");
    }
    return 0;
}

/* The whole file. */

#define AT(field) offsetof(struct config, field)

static int read_uids(const struct node *node, UNUSED const struct key *key, void *config)
{
    /* Above the accounts that distributions hand out, and below 2^31 even when added up. */
    static const struct key keys[] = {
        { "first", key_quantity, AT(uid_first), UNIT_COUNT, 65536, 2000000000 },
        { "count", key_quantity, AT(uid_count), UNIT_COUNT, 1, 1000000 },
        { 0 },
    };
    return node_read(node, keys, config);
}

static int read_metrics(const struct node *node, UNUSED const struct key *key, void *target)
{
    static const struct key keys[] = {
        { "user", read_id, AT(metrics_uid), UNIT_COUNT, 0, ID_MAX },
        { 0 },
    };
    struct config *config = target;

    if (node_read(node, keys, config) < 0)
        return -EINVAL;
    return config->metrics_uid == 0
               ? node_refuse(node, "the \"user\" of \"metrics\" cannot be root")
               : 0;
}

static int read_host_budget(const struct node *node, const struct key *key, void *target)
{
    struct config *config = target;

    if (read_budget(node, key, &config->stated_budget) < 0)
        return -EINVAL;
    return read_budget(node, key, &config->budget);
}

static const struct key config_keys[] = {
    { .name = "$schema", key_ignored },
    { .name = "callers", read_callers },
    { .name = "budget", read_host_budget },
    { "queueTimeout", key_quantity, AT(queue_timeout_usec), UNIT_USEC, 1000, 24 * HOUR },
    { "launchTimeout", key_quantity, AT(launch_timeout_usec), UNIT_USEC, 1000, HOUR },
    { "drainTimeout", key_quantity, AT(drain_timeout_usec), UNIT_USEC, 0, 24 * HOUR },
    { "standby", key_quantity, AT(standby_usec), UNIT_USEC, 0, HOUR },
    { "usageInterval", key_quantity, AT(usage_interval_usec), UNIT_USEC, 10000, HOUR },
    { "pool", key_quantity, AT(pool), UNIT_COUNT, 0, 1024 },
    { .name = "uids", read_uids },
    { .name = "metrics", read_metrics },
    { "logSize", key_quantity, AT(log_bytes), UNIT_BYTES, 64 * KIB, 1024 * GIB },
    { "idWindow", key_quantity, AT(id_window_usec), UNIT_USEC, 1000, HOUR * 24 * 7 },
    { "stageExpiry", key_quantity, AT(stage_expiry_usec), UNIT_USEC, 0, HOUR * 24 * 3650 },
    { .name = "allowWatchdog", key_bool, AT(allow_watchdog) },
    { .name = "allowRootIdentity", key_bool, AT(allow_root_identity) },
    { .name = "policyDir", key_string, AT(policy_dir) },
    { .name = "view", read_view, AT(view) },
    { .name = "privateHosts", read_private_hosts, AT(private_hosts) },
    { .name = "dnsServers", read_servers, AT(dns_servers) },
    { .name = "trustedCertificates", read_certificates, AT(trusted_certificates) },
    { .name = "upstreamProxy", read_upstream, AT(upstream_proxy) },
    { .name = "upstreamProxyExceptions", read_exceptions, AT(upstream_exceptions) },
    { 0 },
};

static int64_t pid_max(void)
{
    char text[32];

    if (file_read(AT_FDCWD, "/proc/sys/kernel/pid_max", text, sizeof(text)) <= 0)
        return 32768; /* the kernel's default */
    return strtoll(text, NULL, 10);
}

static struct config *config_new(void)
{
    struct config *config = must_calloc(1, sizeof(*config));

    *config = (struct config){
        .budget = { .memory_bytes = share_of_memory(80),
                    .tasks = pid_max() / 2,
                    .running = 256,
                    .queued = 4096,
                    .sessions = 2048,
                    .stages = 10000,
                    .weight = 100 },
        .queue_timeout_usec = 60 * USEC_PER_SEC,
        .launch_timeout_usec = 10 * USEC_PER_SEC,
        .drain_timeout_usec = 5 * USEC_PER_SEC,
        .standby_usec = 5 * USEC_PER_SEC,
        .usage_interval_usec = 30 * USEC_PER_SEC,
        .pool = 4,
        .uid_first = 70000,
        .uid_count = 20000,
        .metrics_uid = -1,
        .log_bytes = 256 * MIB,
        .id_window_usec = 600 * USEC_PER_SEC,
        .policy_dir = must_strdup("policies"),
    };
    ceiling_init(&config->default_ceiling);
    ceiling_fill(&config->default_ceiling, NULL);
    ceiling_init(&config->root_ceiling);
    config->root_ceiling.uid = 0;
    ceiling_fill(&config->root_ceiling, NULL);
    return config;
}

int config_parse_again(const char *path, const char *text, size_t size, const struct strv *ids,
                       struct config **ret_config, struct error *err)
{
    __attribute__((cleanup(document_done))) struct document document = { 0 };
    struct config *config = config_new();
    int r = document_parse(&document, path, text, size, VALUES_MAX, err);

    config->text = memcpy(must_calloc(size, 1), text, size);
    config->text_size = size;
    strv_add_all(&config->ids, ids);
    document.context = &config->ids;
    if (r < 0 || node_read(&document.root, config_keys, config) < 0) {
        config_free(config);
        return -EINVAL;
    }
    AUTO_FREE char *written = config->policy_dir;
    config->policy_dir = beside(path, written);
    *ret_config = config;
    return 0;
}

int config_parse(const char *path, const char *text, size_t size, struct config **ret_config,
                 struct error *err)
{
    return config_parse_again(path, text, size, &(struct strv){ 0 }, ret_config, err);
}

int config_load(const char *path, bool optional, struct config **ret_config, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    int r = file_load(path, CONFIG_FILE_MAX, true, &text, &size, err);

    if (r == -ENOENT && optional)
        return config_parse(path, "{}", 2, ret_config, err);
    return r < 0 ? r : config_parse(path, text, size, ret_config, err);
}

void config_free(struct config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < config->ceiling_count; i++)
        ceiling_done(&config->ceilings[i]);
    ceiling_done(&config->default_ceiling);
    ceiling_done(&config->root_ceiling);
    strv_done(&config->view);
    strv_done(&config->private_hosts);
    strv_done(&config->dns_servers);
    strv_done(&config->trusted_certificates);
    strv_done(&config->upstream_exceptions);
    strv_done(&config->ids);
    free(config->upstream_proxy);
    free(config->text);
    free(config->ceilings);
    free(config->policy_dir);
    free(config);
}
