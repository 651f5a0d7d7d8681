/* `tooljail mcp-shell`: an MCP server with one tool, which runs a command in a fresh jail. */
#pragma once

#include "client/mcp/session.h"

struct mcp_shell {
    /* Settings. */
    struct mcp_session session;
    json_t *tool; /* from mcp_shell_describe */

    TAILQ_HEAD(, shell_call) calls;
    size_t call_count, running;
};

int mcp_shell_run(int control_fd, void *shell);

/* shell_tool.c: the tool's entry in tools/list, given Run's parameters and Explain's reply to
 * them; and the result of a call, given its receipt. */
json_t *mcp_shell_describe(const json_t *request, const json_t *plan);
json_t *mcp_shell_result(json_t *receipt);
