/* The --tools file: which tools exist, and the rights of each. */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>

#define MCP_TOOLS_FILE_MAX (256 * KIB)
#define MCP_RIGHTS_MAX 32
#define MCP_DENIED (-1)

struct mcp_tools {
    /* The distinct sets of rights, as Run's parameters. The first is that of the server which
     * answers all but tool calls: the default's, or the command line's if the default is "deny". */
    json_t *requests;
    json_t
        *named;  /* a tool's name to an index into `requests`, or MCP_DENIED; NULL without a file */
    int unnamed; /* the same for all other tools */
};

/* Every tool gets the rights of `request`. */
void mcp_tools_init(struct mcp_tools *tools, json_t *request);

/* Narrows or widens that by the text of the file at `path`. Fails with "PATH:LINE:COLUMN: ...". */
int mcp_tools_parse(struct mcp_tools *tools, const char *path, const char *text, size_t size,
                    struct error *err);

/* An index into `requests`, or MCP_DENIED. */
int mcp_tools_find(const struct mcp_tools *tools, const char *name);
bool mcp_tools_use(const struct mcp_tools *tools,
                   int index); /* whether any tool has those rights */
void mcp_tools_done(struct mcp_tools *tools);
