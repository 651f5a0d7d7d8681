/* A tools file. */
#include "client/mcp/tools.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *request = json_pack("{s[s]}", "read", "/usr");
    struct mcp_tools tools;
    struct error err;

    /* A policy may name a file, which would be read: allow no path. */
    if (memchr(data, '/', size) || memmem(data, size, "\\u", 2))
        return 0;
    mcp_tools_init(&tools, request);
    if (mcp_tools_parse(&tools, SOURCE_DIR "/policies/tools.json", (const char *)data, size,
                        &err) >= 0) {
        int count = (int)json_array_size(tools.requests), rights = mcp_tools_find(&tools, "a");
        if (count < 1 || count > MCP_RIGHTS_MAX || rights < MCP_DENIED || rights >= count)
            abort();
    }
    mcp_tools_done(&tools);
    return 0;
}
