#include "lib/policy/policy_secret.h"

#include "lib/network/secret.h"

#include <errno.h>
#include <string.h>

static int read_name(const struct node *node, const struct key *key, void *name)
{
    if (key_string(node, key, name) < 0)
        return -EINVAL;
    return secret_check_name(*(char **)name, node->document->err) < 0 ? node_blame(node) : 0;
}

static int read_hosts(const struct node *node, UNUSED const struct key *key, void *hosts)
{
    if (node_expect(node, JSON_ARRAY) < 0)
        return -EINVAL;
    if (json_array_size(node->json) > SECRET_HOSTS_MAX)
        return node_refuse(node, "a secret has at most %d hosts", SECRET_HOSTS_MAX);
    for (struct node item = { 0 }; node_next(node, &item);) {
        char *host = NULL;
        if (node_expect(&item, JSON_STRING) < 0)
            return -EINVAL;
        if (secret_host_normalize(json_string_value(item.json), &host, node->document->err) < 0)
            return node_blame(&item);
        strv_take(hosts, host);
    }
    return 0;
}

static int read_secret(const struct node *node, struct secret *secret)
{
    static const struct key keys[] = {
        { .name = "name", read_name, offsetof(struct secret, name) },
        { .name = "hosts", read_hosts, offsetof(struct secret, hosts) },
        { 0 },
    };
    struct node value;

    if (json_is_object(node->json) && node_find(node, "value", &value))
        return node_refuse(&value, "a policy may name a secret but not hold its value; the caller "
                                   "gives that with --secret NAME");
    if (node_read(node, keys, secret) < 0)
        return -EINVAL;
    if (!secret->name || secret->hosts.count == 0)
        return node_refuse(node, "a secret needs a \"name\" and at least one of \"hosts\"");
    return 0;
}

char *policy_secret_read(const struct node *node)
{
    __attribute__((cleanup(secret_done))) struct secret secret = { 0 };

    if (read_secret(node, &secret) < 0)
        return NULL;
    char *entry = must_strdup(secret.name);
    strv_sort(&secret.hosts);
    STRV_FOREACH (host, &secret.hosts) {
        AUTO_FREE char *before = entry;
        entry = must_printf("%s%c%s", before, host == secret.hosts.items ? '=' : ',', *host);
    }
    return entry;
}

json_t *policy_secret_write(const char *entry)
{
    AUTO_FREE char *copy = must_strdup(entry);
    char *rest = copy, *name = strsep(&rest, "=");
    json_t *hosts = must(json_array());

    while (rest)
        json_array_append_new(hosts, json_string(strsep(&rest, ",")));
    return must(json_pack("{ss so}", "name", name, "hosts", hosts));
}
