/* One line of MCP. Whatever jansson can read, the scanner must read the same way. */
#include "client/mcp/message.h"

#include <stdlib.h>
#include <string.h>

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void compare(const struct mcp_message *message, const json_t *tree)
{
    const char *method = json_string_value(json_object_get(tree, "method"));
    const char *name = json_string_value(json_object_get(json_object_get(tree, "params"), "name"));
    AUTO_FREE char *tool = mcp_message_tool(message);

    require(message->kind != MCP_NOT_JSON);
    require(!tool || (name && str_equal(tool, name)));
    if (!message->ambiguous && message->kind != MCP_INVALID)
        require(mcp_message_is(message, "tools/call") ==
                (method && str_equal(method, "tools/call")));
}

/* Most that the scanner alone accepts has an escape, a long number or a byte above 127. */
static bool is_simple(struct span text)
{
    for (size_t i = 0; i < text.size; i++)
        if ((unsigned char)text.data[i] > 127 || text.data[i] == '\\')
            return false;
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span text = { (const char *)data, size };
    struct mcp_message message = mcp_message_parse(text);
    json_error_t error;
    json_auto_t *tree = json_loadb(text.data, size, JSON_DECODE_ANY, &error);

    /* jansson overlooks a NUL after a number or a word, and allows twice the depth. */
    if (tree && !memchr(data, 0, size) && size < 2 * MCP_JSON_DEPTH_MAX)
        compare(&message, tree);
    if (!tree && is_simple(text) && json_error_code(&error) != json_error_numeric_overflow)
        require(message.kind == MCP_NOT_JSON);

    AUTO_FREE char *words = mcp_valid_text(text.data, size);
    struct span ids[] = { message.id, mcp_id_in_head(text), mcp_id_in_tail(text) };
    for (size_t i = 0; i < ARRAY_LEN(ids); i++) {
        AUTO_FREE char *reply = mcp_error(ids[i], MCP_INTERNAL_ERROR, words);
        require(mcp_message_parse(span_of(reply)).kind == MCP_RESPONSE);
        free(mcp_id_key(ids[i]));
    }
    if (message.id.data) {
        AUTO_FREE char *changed = mcp_replace(text, message.id, span_of("7"));
        require(mcp_message_parse(span_of(changed)).kind == message.kind);
    }
    return 0;
}
