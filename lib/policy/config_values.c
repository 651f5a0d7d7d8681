#include "lib/policy/config_values.h"

#include "lib/text/host.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define CALLS_MAX 1000000

int64_t share_of_memory(int64_t percent)
{
    return sysconf(_SC_PHYS_PAGES) * percent / 100 * sysconf(_SC_PAGESIZE);
}

int read_list(const struct node *node, struct strv *list,
              char *(*convert)(const struct node *item, const char *text))
{
    if (node_expect(node, JSON_ARRAY) < 0)
        return -EINVAL;
    for (struct node item = { 0 }; node_next(node, &item);) {
        if (node_expect(&item, JSON_STRING) < 0)
            return -EINVAL;
        char *value = convert(&item, json_string_value(item.json));
        if (!value)
            return node_blame(&item);
        strv_take(list, value);
    }
    return 0;
}

char *bad_item(const struct node *item, const char *problem)
{
    error_set(item->document->err, EINVAL, "\"%.200s\" %s", json_string_value(item->json), problem);
    return NULL;
}

static char *as_name(const struct node *item, const char *text)
{
    return text[0] ? must_strdup(text) : bad_item(item, "names nothing");
}

char *as_host(const struct node *item, const char *text)
{
    char *pattern = NULL;

    if (str_equal(text, HOST_ANY))
        return must_strdup(text);
    return host_pattern_normalize(text, &pattern, item->document->err) < 0 ? NULL : pattern;
}

int read_names(const struct node *node, UNUSED const struct key *key, void *list)
{
    return read_list(node, list, as_name);
}

int read_hosts(const struct node *node, UNUSED const struct key *key, void *list)
{
    return read_list(node, list, as_host);
}

int read_limits(const struct node *node, UNUSED const struct key *key, void *field)
{
    struct limits *limits = field;

    if (node_expect(node, JSON_OBJECT) < 0)
        return -EINVAL;
    for (struct node item = { 0 }; node_next(node, &item);) {
        enum limit limit = 0;
        int64_t value = 0;
        if (node_limit(&item, &limit, &value) < 0)
            return -EINVAL;
        limits->value[limit] = value;
    }
    return 0;
}

/* A quantity, or "max" for no bound. Memory may also be a share of the host's. */
static int read_bound(const struct node *node, const struct key *key, void *field)
{
    static const struct key share = { "memory", .unit = UNIT_PERCENT, .least = 1, .most = 100 };
    const char *text = json_string_value(node->json);
    int64_t *bound = field;

    if (text && strcasecmp(text, "max") == 0) {
        *bound = 0;
        return 0;
    }
    if (!str_equal(key->name, share.name) || !text || !strchr(text, '%'))
        return key_quantity(node, key, bound);
    if (key_quantity(node, &share, bound) < 0)
        return -EINVAL;
    *bound = share_of_memory(*bound);
    return 0;
}

#define AT(field) offsetof(struct budget, field)
const struct key budget_keys[] = {
    { "memory", read_bound, AT(memory_bytes), UNIT_BYTES, MIB, GIB << 20 },
    { "cpu", read_bound, AT(cpu_percent), UNIT_PERCENT, 1, 1000000 },
    { "tasks", read_bound, AT(tasks), UNIT_COUNT, 1, 4194304 },
    { "running", key_quantity, AT(running), UNIT_COUNT, 1, CALLS_MAX },
    { "queued", key_quantity, AT(queued), UNIT_COUNT, 1, CALLS_MAX },
    { "sessions", key_quantity, AT(sessions), UNIT_COUNT, 1, CALLS_MAX },
    { "stages", key_quantity, AT(stages), UNIT_COUNT, 1, CALLS_MAX },
    { "disk", read_bound, AT(disk_bytes), UNIT_BYTES, MIB, GIB << 20 },
    { "weight", key_quantity, AT(weight), UNIT_COUNT, 1, 10000 },
    { 0 },
};
#undef AT

int read_budget(const struct node *node, UNUSED const struct key *key, void *budget)
{
    return node_read(node, budget_keys, budget);
}

int64_t budget_value(const struct budget *budget, const struct key *key)
{
    return *(const int64_t *)((const char *)budget + key->offset);
}
