/* One JSON-RPC message of MCP, as positions in the bytes that carried it. */
#pragma once

#include "client/mcp/json.h"

#include <jansson.h>

#define MCP_MESSAGE_MAX (64 * MIB)
#define MCP_NAME_MAX 1024 /* bytes of an id or of a tool's name, as they are written */
#define MCP_META "io.modelcontextprotocol/"
#define MCP_FIRST_WITH_OPTIONAL_ID "2025-11-25" /* for an error; no revision has a null id */

enum mcp_error {
    MCP_PARSE_ERROR = -32700,
    MCP_INVALID_REQUEST = -32600,
    MCP_METHOD_NOT_FOUND = -32601,
    MCP_INVALID_PARAMS = -32602,
    MCP_INTERNAL_ERROR = -32603,
    MCP_UNSUPPORTED_VERSION = -32022,
};

enum mcp_kind { MCP_NOT_JSON, MCP_INVALID, MCP_BATCH, MCP_REQUEST, MCP_NOTIFICATION, MCP_RESPONSE };

struct mcp_message {
    enum mcp_kind kind;
    struct span text;               /* all that was given */
    struct span value;              /* without the space around it */
    struct span id, params, result; /* a response's id may be absent; no result means an error */
    char method[64];                /* empty for a response, and for a name that does not fit */
    bool ambiguous;                 /* another parser might read it differently */
};

struct mcp_message mcp_message_parse(struct span text);
bool mcp_message_is(const struct mcp_message *message, const char *method);

/* The revision that a stateless request names; absent in the revisions with a handshake. */
struct span mcp_message_version(const struct mcp_message *message);

/* The tool that a tools/call names, which the caller frees; NULL if that is not beyond doubt. */
char *mcp_message_tool(const struct mcp_message *message);

/* The id of a request that is too long to keep, from its first or its last bytes. Often absent. */
struct span mcp_id_in_head(struct span head);
struct span mcp_id_in_tail(struct span tail);

/* A form in which equal ids are equal strings. The caller frees it. */
char *mcp_id_key(struct span id);

/* These make the text of a message, which the caller frees. They take the JSON value. */
char *mcp_response(struct span id, const char *member, json_t *value);
char *mcp_result(struct span id, json_t *result);
char *mcp_error(struct span id, enum mcp_error code, const char *text);
char *mcp_replace(struct span text, struct span part, struct span replacement);

/* For what mcp_error has made. The second gives that error for each of the first `most` requests in
 * `batch`, as a batch; or NULL if there is none. */
bool mcp_error_lacks_id(const char *text);
char *mcp_error_for_each(const char *text, struct span batch, size_t most);

/* A tools/call result with one block of text. */
json_t *mcp_tool_result(const char *text, bool is_error);

/* A copy with U+FFFD for each NUL and each byte that is not UTF-8. The caller frees it. */
char *mcp_valid_text(const char *data, size_t size);
