#include "client/mcp/tools.h"

#include "client/base/options.h"
#include "client/base/request_policy.h"
#include "client/base/secrets.h"
#include "lib/policy/document.h"
#include "lib/policy/policy.h"

#include <libgen.h>
#include <string.h>

#define VALUES_MAX 10000

/* The `field` of the read_ functions is a Run request: the keys of a tool are its own. */
static int read_policy(const struct node *node, UNUSED const struct key *key, void *field)
{
    if (node_expect(node, JSON_STRING) < 0)
        return -node->document->err->code;

    const char *name = json_string_value(node->json);
    bool is_file = policy_names_file(name);
    AUTO_FREE char *folder = must_strdup(node->document->name);
    AUTO_FREE char *policy =
        is_file && name[0] != '/' ? must_printf("%s/%s", dirname(folder), name) : must_strdup(name);
    return request_policy_set(field, policy, node->document->err) < 0 ? node_blame(node) : 0;
}

static int read_list(const struct node *node, const struct key *key, void *field)
{
    int r = node_expect(node, JSON_ARRAY);

    for (struct node item = { 0 }; r >= 0 && node_next(node, &item);)
        if ((r = node_expect(&item, JSON_STRING)) >= 0)
            json_array_append(options_member(field, key->name, json_array), item.json);
    return r;
}

static int read_limits(const struct node *node, const struct key *key, void *field)
{
    int r = node_expect(node, JSON_OBJECT);
    enum limit limit;
    int64_t value;

    for (struct node item = { 0 }; r >= 0 && node_next(node, &item);)
        if ((r = node_limit(&item, &limit, &value)) >= 0)
            json_object_set_new(options_member(field, key->name, json_object),
                                limit_infos[limit].wire_name, json_integer(value));
    return r;
}

static int read_later(UNUSED const struct node *node, UNUSED const struct key *key,
                      UNUSED void *field)
{
    return 0;
}

static int read_secret(const struct node *node, json_t *request)
{
    static const struct key keys[] = {
        { "name", .read = read_later },
        { "hosts", .read = read_later },
        { 0 },
    };
    struct error *err = node->document->err;
    struct node member;
    json_t *secret = NULL;

    if (json_is_object(node->json) && node_find(node, "value", &member))
        return node_refuse(&member, "a tools file names a secret, and never holds its value: that "
                                    "comes from the gateway's variable of the same name");
    if (node_read(node, keys, request) < 0)
        return -err->code;
    if (!node_find(node, "name", &member))
        return node_refuse(node, "a secret needs a \"name\"");
    if (node_expect(&member, JSON_STRING) < 0)
        return -err->code;
    if (secrets_add_name(request, json_string_value(member.json), &secret, err) < 0)
        return node_blame(&member);
    if (!node_find(node, "hosts", &member))
        return 0;

    int r = node_expect(&member, JSON_ARRAY);
    for (struct node host = { 0 }; r >= 0 && node_next(&member, &host);)
        if ((r = node_expect(&host, JSON_STRING)) >= 0 &&
            secrets_add_host(secret, json_string_value(host.json), err) < 0)
            r = node_blame(&host);
    return r;
}

static int read_secrets(const struct node *node, UNUSED const struct key *key, void *field)
{
    int r = node_expect(node, JSON_ARRAY);

    for (struct node item = { 0 }; r >= 0 && node_next(node, &item);)
        r = read_secret(&item, field);
    return r;
}

static int read_rights(const struct node *node, const json_t *base, json_t *requests,
                       int *ret_index)
{
    static const struct key keys[] = {
        { "description", .read = key_ignored }, { "policy", .read = read_policy },
        { "read", .read = read_list },          { "write", .read = read_list },
        { "hide", .read = read_list },          { "allowHosts", .read = read_list },
        { "allowRequests", .read = read_list }, { "secrets", .read = read_secrets },
        { "limits", .read = read_limits },      { 0 },
    };
    json_auto_t *request = must(json_deep_copy(base));
    size_t index = 0;

    *ret_index = MCP_DENIED;
    if (json_is_string(node->json) && str_equal(json_string_value(node->json), "deny"))
        return 0;
    if (!json_is_object(node->json))
        return node_refuse(node, "\"%s\" must be \"deny\" or an object of rights", node->key);
    if (node_read(node, keys, request) < 0)
        return -node->document->err->code;

    while (index < json_array_size(requests) &&
           !json_equal(json_array_get(requests, index), request))
        index++;
    if (index == MCP_RIGHTS_MAX)
        return node_refuse(node, "more than %d different sets of rights", MCP_RIGHTS_MAX);
    if (index == json_array_size(requests))
        json_array_append(requests, request);
    *ret_index = (int)index;
    return 0;
}

static int read_root(const struct node *root, json_t *base, struct mcp_tools *tools)
{
    static const struct key keys[] = {
        { "$schema", .read = key_ignored },
        { "description", .read = key_ignored },
        { "default", .read = read_later },
        { "tools", .read = read_later },
        { 0 },
    };
    struct node node;
    int index, r = node_read(root, keys, tools);

    if (r < 0)
        return r;
    if (!node_find(root, "default", &node))
        return node_refuse(root,
                           "\"default\" is missing: give \"deny\", or the rights of the tools "
                           "that are not named ({} for the command line's)");
    if ((r = read_rights(&node, base, tools->requests, &tools->unnamed)) < 0)
        return r;
    if (tools->unnamed == MCP_DENIED)
        json_array_append(tools->requests, base);
    if (!node_find(root, "tools", &node))
        return 0;

    r = node_expect(&node, JSON_OBJECT);
    for (struct node tool = { 0 }; r >= 0 && node_next(&node, &tool);)
        if ((r = read_rights(&tool, base, tools->requests, &index)) >= 0)
            json_object_set_new(tools->named, tool.key, json_integer(index));
    return r;
}

void mcp_tools_init(struct mcp_tools *tools, json_t *request)
{
    *tools = (struct mcp_tools){ .requests = must(json_pack("[o]", json_deep_copy(request))) };
}

int mcp_tools_parse(struct mcp_tools *tools, const char *path, const char *text, size_t size,
                    struct error *err)
{
    json_auto_t *base = json_incref(json_array_get(tools->requests, 0));
    struct document document;

    json_array_clear(tools->requests);
    tools->named = must(json_object());
    int r = document_parse(&document, path, text, size, VALUES_MAX, err);
    if (r >= 0)
        r = read_root(&document.root, base, tools);
    document_done(&document);
    return r;
}

int mcp_tools_find(const struct mcp_tools *tools, const char *name)
{
    json_t *index = json_object_get(tools->named, name);
    const char *other;

    if (index)
        return (int)json_integer_value(index);
    /* A server that ignores case would run the named tool with the default's rights. */
    json_object_foreach (tools->named, other, index)
        if (strcasecmp(name, other) == 0)
            return MCP_DENIED;
    return tools->unnamed;
}

bool mcp_tools_use(const struct mcp_tools *tools, int index)
{
    const char *name;
    json_t *value;

    json_object_foreach (tools->named, name, value)
        if (json_integer_value(value) == index)
            return true;
    return tools->unnamed == index;
}

void mcp_tools_done(struct mcp_tools *tools)
{
    json_decref(tools->requests);
    json_decref(tools->named);
    *tools = (struct mcp_tools){ 0 };
}
