#include "client/mcp/message.h"

#include "lib/text/text.h"

#include <stdlib.h>
#include <string.h>

#define HEAD "{\"jsonrpc\":\"2.0\","

static bool is_id(struct span id)
{
    return id.data && id.size <= MCP_NAME_MAX && strchr("\"-0123456789", id.data[0]);
}

static void read_method(struct mcp_message *message, struct span method)
{
    AUTO_FREE char *name = mcp_json_text(method);

    if (name && strlen(name) < sizeof(message->method))
        snprintf(message->method, sizeof(message->method), "%s", name);
    /* A lenient server might take any of these for tools/call. */
    if (!name || (strcasestr(name, "tools/call") && !str_equal(name, "tools/call")))
        message->ambiguous = true;
}

struct mcp_message mcp_message_parse(struct span text)
{
    enum { ID, METHOD, PARAMS, RESULT, ERROR, COUNT };
    static const char *const names[] = { "id", "method", "params", "result", "error", NULL };
    struct mcp_message message = { .text = text, .value = mcp_json_check(text) };
    struct span found[COUNT];

    if (!message.value.data)
        return message;
    /* A reader with universal newlines ends a line at a carriage return. */
    message.ambiguous = !mcp_json_pick(message.value, names, found) ||
                        memchr(message.value.data, '\r', message.value.size);
    message.id = is_id(found[ID]) ? found[ID] : (struct span){ 0 };
    message.params = found[PARAMS];
    message.result = found[RESULT];

    bool answers = found[RESULT].data || found[ERROR].data;
    if (span_starts(message.value, '[')) {
        message.kind = MCP_BATCH;
    } else if (!found[METHOD].data) {
        message.kind = answers ? MCP_RESPONSE : MCP_INVALID;
    } else if (!span_starts(found[METHOD], '"') || (found[ID].data && !message.id.data)) {
        message.kind = MCP_INVALID;
    } else {
        message.kind = message.id.data ? MCP_REQUEST : MCP_NOTIFICATION;
        message.ambiguous |= answers;
        read_method(&message, found[METHOD]);
    }
    return message;
}

bool mcp_message_is(const struct mcp_message *message, const char *method)
{
    return str_equal(message->method, method);
}

struct span mcp_message_version(const struct mcp_message *message)
{
    return mcp_json_get(mcp_json_get(message->params, "_meta"), MCP_META "protocolVersion");
}

char *mcp_message_tool(const struct mcp_message *message)
{
    static const char *const names[] = { "name", "arguments", NULL };
    struct span found[2];

    if (!mcp_json_pick(message->params, names, found) || found[0].size > MCP_NAME_MAX)
        return NULL;
    return mcp_json_text(found[0]);
}

struct span mcp_id_in_head(struct span head)
{
    struct span id = mcp_json_get(head, "id");

    /* A number at the very end may go on. */
    return is_id(id) && id.data + id.size < head.data + head.size ? id : (struct span){ 0 };
}

struct span mcp_id_in_tail(struct span tail)
{
    const char *end = tail.data + tail.size;

    /* The key is the message's own if, with a brace before it, the rest is one whole object. */
    for (const char *key = tail.data; (key = memmem(key, end - key, "\"id\"", 4)); key++) {
        struct span rest = { key, end - key };
        AUTO_FREE char *copy = mcp_replace(rest, (struct span){ key, 0 }, span_of("{"));
        struct span id = mcp_json_get(mcp_json_check((struct span){ copy, rest.size + 1 }), "id");
        if (is_id(id))
            return (struct span){ key + (id.data - copy - 1), id.size };
    }
    return (struct span){ 0 };
}

char *mcp_id_key(struct span id)
{
    AUTO_FREE char *text = mcp_json_text(id);

    if (text)
        return must_printf("=%s", text);
    if (!is_id(id))
        return must_strdup("");
    text = must(strndup(id.data, id.size));
    if (text[0] != '"' && strpbrk(text, ".eE"))
        return must_printf("%.17g", strtod(text, NULL));
    return must_strdup(text);
}

char *mcp_response(struct span id, const char *member, json_t *value)
{
    AUTO_FREE char *text = must(json_dumps(value, JSON_COMPACT));

    json_decref(value);
    if (!id.data)
        return must_printf(HEAD "\"%s\":%s}", member, text);
    return must_printf(HEAD "\"id\":%.*s,\"%s\":%s}", (int)id.size, id.data, member, text);
}

char *mcp_result(struct span id, json_t *result)
{
    return mcp_response(id, "result", result);
}

char *mcp_error(struct span id, enum mcp_error code, const char *text)
{
    AUTO_FREE char *valid = mcp_valid_text(text, strlen(text));

    return mcp_response(id, "error",
                        json_pack("{si ss+}", "code", code, "message", "tooljail: ", valid));
}

bool mcp_error_lacks_id(const char *text)
{
    return str_starts(text, HEAD "\"error\"");
}

char *mcp_error_for_each(const char *text, struct span batch, size_t most)
{
    char *made = NULL;
    size_t size, count = 0;
    FILE *stream = must(open_memstream(&made, &size));
    struct span item;

    for (size_t offset = 0; count < most && mcp_json_next(batch, &offset, NULL, &item);) {
        struct mcp_message part = mcp_message_parse(item);
        if (part.kind == MCP_REQUEST)
            fprintf(stream, "%c" HEAD "\"id\":%.*s,%s", count++ ? ',' : '[', (int)part.id.size,
                    part.id.data, text + strlen(HEAD));
    }
    fputc(']', stream);
    fclose(stream);
    if (count > 0)
        return must(made);
    free(made);
    return NULL;
}

char *mcp_replace(struct span text, struct span part, struct span replacement)
{
    size_t before = part.data - text.data;
    char *made = must_calloc(text.size - part.size + replacement.size + 1, 1);
    char *at = mempcpy(made, text.data, before);

    at = mempcpy(at, replacement.data, replacement.size);
    memcpy(at, part.data + part.size, text.size - before - part.size);
    return made;
}

json_t *mcp_tool_result(const char *text, bool is_error)
{
    return must(
        json_pack("{s[{ss ss}] sb}", "content", "type", "text", "text", text, "isError", is_error));
}

char *mcp_valid_text(const char *data, size_t size)
{
    char *made = must_calloc(size + 1, 3), *at = made;

    for (size_t done = 0, valid = 0; done < size; done++) {
        if (valid <= done)
            valid = done + text_valid_prefix(data + done, size - done);
        if (done < valid && data[done])
            *at++ = data[done];
        else
            at = stpcpy(at, "\xef\xbf\xbd");
    }
    return made;
}
