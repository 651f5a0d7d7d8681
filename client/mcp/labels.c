#include "client/mcp/labels.h"

#include <string.h>

#define LABELS_MAX 32 /* as on the wire */

static const struct {
    const char *label, *reason;
} stops[MCP_STOPS] = {
    [MCP_STOP_DEADLINE] = { "deadline", "the MCP server missed a deadline" },
    [MCP_STOP_BUDGET] = { "budget", "no slot came free before the MCP request's deadline" },
    [MCP_STOP_CLIENT] = { "client", "the MCP client canceled the call" },
    [MCP_STOP_FAULT] = { "fault", "the MCP server broke the protocol" },
    [MCP_STOP_UNNEEDED] = { "unneeded", "the MCP server was no longer needed" },
};

struct mcp_tag mcp_tag_make(enum mcp_role role, const char *tool)
{
    struct mcp_tag tag = { .role = role };

    if (tool)
        memcpy(tag.tool, tool, strnlen(tool, sizeof(tag.tool)));
    return tag;
}

const char *mcp_role_name(uint32_t role)
{
    static const char *const names[MCP_ROLES] = {
        [MCP_KEPT] = "server",
        [MCP_SPARE] = "spare",
        [MCP_ONE_CALL] = "call",
    };

    return role < MCP_ROLES ? names[role] : NULL;
}

const char *mcp_stop_reason(uint32_t stop)
{
    return stop < MCP_STOPS ? stops[stop].reason : NULL;
}

static void add(json_t *labels, const char *key, const char *value)
{
    if (value && *value && !json_object_get(labels, key) && json_object_size(labels) < LABELS_MAX)
        json_object_set_new(labels, key, json_string(value));
}

json_t *mcp_labels(json_t *own, const struct mcp_tag *tag)
{
    json_t *labels = must(own ? json_copy(own) : json_object());
    char tool[MCP_TAG_TOOL_MAX + 1] = "";

    for (size_t i = 0; i < MCP_TAG_TOOL_MAX && tag->tool[i]; i++)
        tool[i] = (char)(tag->tool[i] >= ' ' && tag->tool[i] <= '~' ? tag->tool[i] : '?');
    add(labels, "mcp.role", mcp_role_name(tag->role));
    add(labels, "mcp.tool", tool);
    add(labels, "mcp.stopped", tag->stop < MCP_STOPS ? stops[tag->stop].label : NULL);
    return labels;
}
