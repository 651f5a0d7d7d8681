#include "lib/network/grants.h"

#include "lib/network/request_rule.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct secret *grants_find_secret(const struct grants *grants, const char *name)
{
    for (size_t i = 0; i < grants->secret_count; i++)
        if (str_equal(grants->secrets[i].name, name))
            return &grants->secrets[i];
    return NULL;
}

struct secret *grants_put_secret(struct grants *grants, const char *name)
{
    struct secret *secret = grants_find_secret(grants, name);

    if (secret)
        return secret;
    grants->secrets =
        must(reallocarray(grants->secrets, grants->secret_count + 1, sizeof(*secret)));
    secret = &grants->secrets[grants->secret_count++];
    *secret = (struct secret){ .name = must_strdup(name) };
    return secret;
}

void grants_drop_secret(struct grants *grants, struct secret *secret)
{
    size_t later = --grants->secret_count - (size_t)(secret - grants->secrets);

    secret_done(secret);
    memmove(secret, secret + 1, later * sizeof(*secret));
}

static void add_missing(struct strv *list, const struct strv *more)
{
    STRV_FOREACH (item, more)
        if (!strv_contains(list, *item))
            strv_add(list, *item);
}

void grants_add(struct grants *grants, const struct grants *more)
{
    add_missing(&grants->hosts, &more->hosts);
    add_missing(&grants->requests, &more->requests);
    for (size_t i = 0; i < more->secret_count; i++) {
        const struct secret *given = &more->secrets[i];
        struct secret *secret = grants_put_secret(grants, given->name);

        if (given->hosts.count > 0)
            strv_done(&secret->hosts);
        add_missing(&secret->hosts, &given->hosts);
        if (given->value) {
            secret_drop_value(secret);
            secret->value = must_strdup(given->value);
        }
        if (given->placeholder) {
            free(secret->placeholder);
            secret->placeholder = must_strdup(given->placeholder);
        }
    }
}

int grants_check_size(const struct grants *grants, struct error *err)
{
    size_t count = grants->hosts.count + grants->requests.count;

    for (size_t i = 0; i < grants->secret_count; i++)
        count += grants->secrets[i].hosts.count;
    if (grants->secret_count > SECRETS_MAX)
        return error_set(err, EINVAL, "a jail has at most %d secrets", SECRETS_MAX);
    if (count > GRANTS_MAX)
        return error_set(err, EINVAL,
                         "a jail has at most %d hosts, request rules and hosts of secrets together",
                         GRANTS_MAX);
    return 0;
}

void grants_list_hosts(const struct grants *grants, struct strv *patterns)
{
    strv_add_all(patterns, &grants->hosts);
    STRV_FOREACH (rule, &grants->requests)
        strv_take(patterns, request_rule_host(*rule));
    for (size_t i = 0; i < grants->secret_count; i++)
        STRV_FOREACH (host, &grants->secrets[i].hosts)
            strv_add(patterns, secret_host_pattern(*host));
}

bool grants_need_authority(const struct grants *grants)
{
    return grants->requests.count > 0 || grants->secret_count > 0;
}

bool grants_reach(const struct grants *grants, const struct host *target)
{
    AUTO_STRV struct strv patterns = { 0 };
    char text[HOST_TEXT_SIZE];

    host_format(target, text);
    grants_list_hosts(grants, &patterns);
    STRV_FOREACH (pattern, &patterns)
        if (host_pattern_covers(*pattern, text))
            return true;
    return false;
}

bool grants_have_rules_for(const struct grants *grants, const struct host *target)
{
    STRV_FOREACH (rule, &grants->requests)
        if (request_rule_governs(*rule, target))
            return true;
    return false;
}

bool grants_have_secret_for(const struct grants *grants, const struct host *target)
{
    for (size_t i = 0; i < grants->secret_count; i++)
        if (secret_is_for(&grants->secrets[i], target, true))
            return true;
    return false;
}

bool grants_allow_request(const struct grants *grants, const char *method,
                          const struct host *target, const char *path)
{
    STRV_FOREACH (rule, &grants->requests)
        if (request_rule_allows(*rule, method, target, path))
            return true;
    return false;
}

void grants_pack(const struct grants *grants, bool with_values, struct pack *pack)
{
    pack_strv(pack, &grants->hosts);
    pack_strv(pack, &grants->requests);
    pack_bytes(pack, &grants->secret_count, sizeof(grants->secret_count));
    for (size_t i = 0; i < grants->secret_count; i++) {
        const struct secret *secret = &grants->secrets[i];

        pack_string(pack, secret->name);
        pack_string(pack, secret->placeholder);
        pack_string(pack, with_values && secret->value ? secret->value : "");
        pack_strv(pack, &secret->hosts);
    }
}

static void unpack_list(struct unpack *from, struct strv *list,
                        int (*normalize)(const char *text, char **ret_normal, struct error *err))
{
    AUTO_STRV struct strv written = { 0 };
    struct error ignored;

    unpack_strv(from, &written);
    STRV_FOREACH (text, &written) {
        char *normal = NULL;
        if (normalize(*text, &normal, &ignored) < 0)
            from->bad = true;
        else
            strv_take(list, normal);
    }
}

void grants_unpack(struct unpack *from, struct grants *grants)
{
    struct error ignored;
    size_t count;

    unpack_list(from, &grants->hosts, host_pattern_normalize);
    unpack_list(from, &grants->requests, request_rule_normalize);
    unpack_bytes(from, &count, sizeof(count));
    from->bad |= count > SECRETS_MAX;
    for (size_t i = 0; i < count && !from->bad; i++) {
        struct secret *secret = grants_put_secret(grants, unpack_string(from));
        const char *placeholder = unpack_string(from), *value = unpack_string(from);

        from->bad |= secret->placeholder || !placeholder[0] ||
                     secret_check_name(secret->name, &ignored) < 0 ||
                     (value[0] && secret_check_value(secret->name, value, &ignored) < 0);
        if (from->bad)
            return;
        secret->placeholder = must_strdup(placeholder);
        secret->value = value[0] ? must_strdup(value) : NULL;
        unpack_list(from, &secret->hosts, secret_host_normalize);
    }
}

void grants_done(struct grants *grants)
{
    for (size_t i = 0; i < grants->secret_count; i++)
        secret_done(&grants->secrets[i]);
    free(grants->secrets);
    strv_done(&grants->hosts);
    strv_done(&grants->requests);
    *grants = (struct grants){ 0 };
}
