/* What the supervisor's log says of a jail. The parser chooses a tag, and the broker, which does
 * not trust it, makes the labels. */
#pragma once

#include "lib/base/util.h"

#include <jansson.h>

#define MCP_TAG_TOOL_MAX 128

enum mcp_role { MCP_KEPT, MCP_SPARE, MCP_ONE_CALL, MCP_ROLES };

enum mcp_stop {
    MCP_STOP_UNSAID,
    MCP_STOP_DEADLINE,
    MCP_STOP_BUDGET,
    MCP_STOP_CLIENT,
    MCP_STOP_FAULT,
    MCP_STOP_UNNEEDED,
    MCP_STOPS,
};

struct mcp_tag {
    uint32_t role, stop;
    char tool[MCP_TAG_TOOL_MAX]; /* need not end with NUL */
};

struct mcp_tag mcp_tag_make(enum mcp_role role, const char *tool); /* `tool` may be NULL */

/* Both give NULL for a number that has no words. */
const char *mcp_role_name(uint32_t role);
const char *mcp_stop_reason(uint32_t stop);

/* A new object: the caller's `own` labels (or NULL), and those of the tag's that fit beside them.
 */
json_t *mcp_labels(json_t *own, const struct mcp_tag *tag);
