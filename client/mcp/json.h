/* Finds values in JSON text without building a tree, so that a relay can pass the original bytes.
 *
 * jansson does not fit this job: it refuses valid messages (large integers, \u0000 in keys, lone
 * surrogates), gives no positions, and takes dozens of bytes of memory for each byte of "[{},". */
#pragma once

#include "lib/base/util.h"

#define MCP_JSON_DEPTH_MAX 1024

/* Borrowed bytes. `data` is NULL for an absent value. */
struct span {
    const char *data;
    size_t size;
};

struct span span_of(const char *text);
struct span span_copy(struct span span); /* with a NUL after it; for span_free */
void span_free(struct span *span);
bool span_starts(struct span span, char first);

/* The one JSON value that `text` holds, without the space around it, or an absent span. Bytes
 * above 127 in strings are not examined. */
struct span mcp_json_check(struct span text);

/* Steps through an object (`ret_key` is then a string with its quotes) or an array (`ret_key` is
 * NULL). `*offset` starts at 0. Stops at the first fault, so `container` may be cut short. */
bool mcp_json_next(struct span container, size_t *offset, struct span *ret_key,
                   struct span *ret_value);

/* Gives the members that `names` (ending with NULL) asks for. Returns false if another parser
 * might pick differently: a key repeats, matches only when case is ignored, or is not plain ASCII
 * once its escapes are read. The last exact match is given even so. */
bool mcp_json_pick(struct span object, const char *const *names, struct span *ret_values);

/* One member, for reading where no check depends on it. */
struct span mcp_json_get(struct span object, const char *name);

/* A string's text, which the caller frees. NULL for any other value, and for a string that holds
 * NUL or is not valid Unicode. */
char *mcp_json_text(struct span value);
