#include "client/mcp/json.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

struct span span_of(const char *text)
{
    return (struct span){ text, strlen(text) };
}

struct span span_copy(struct span span)
{
    if (!span.data)
        return span;
    return (struct span){ memcpy(must_calloc(span.size + 1, 1), span.data, span.size), span.size };
}

void span_free(struct span *span)
{
    free((void *)span->data);
    *span = (struct span){ 0 };
}

bool span_starts(struct span span, char first)
{
    return span.data && span.size > 0 && span.data[0] == first;
}

/* Every skip_ function moves `at` past one thing, and returns false if that thing is not there. */
struct cursor {
    const char *at, *end;
};

static bool skip_one_of(struct cursor *c, const char *set)
{
    if (c->at == c->end || *c->at == '\0' || !strchr(set, *c->at))
        return false;
    c->at++;
    return true;
}

static bool skip_all_of(struct cursor *c, const char *set)
{
    const char *start = c->at;

    while (skip_one_of(c, set))
        continue;
    return c->at > start;
}

static void pass_space(struct cursor *c)
{
    skip_all_of(c, " \t\r\n");
}

static bool skip_mark(struct cursor *c, const char *mark)
{
    pass_space(c);
    return skip_one_of(c, mark);
}

static bool skip_word(struct cursor *c, const char *word)
{
    size_t length = strlen(word);

    if ((size_t)(c->end - c->at) < length || memcmp(c->at, word, length) != 0)
        return false;
    c->at += length;
    return true;
}

static bool skip_escape(struct cursor *c)
{
    if (!skip_one_of(c, "u"))
        return skip_one_of(c, "\"\\/bfnrt");
    for (int i = 0; i < 4; i++)
        if (!skip_one_of(c, "0123456789abcdefABCDEF"))
            return false;
    return true;
}

static bool skip_string(struct cursor *c)
{
    if (!skip_one_of(c, "\""))
        return false;
    while (c->at < c->end) {
        unsigned char byte = *c->at++;
        if (byte == '"')
            return true;
        if (byte < ' ' || (byte == '\\' && !skip_escape(c)))
            return false;
    }
    return false;
}

static bool skip_number(struct cursor *c)
{
    static const char digits[] = "0123456789";

    skip_one_of(c, "-");
    if (!skip_one_of(c, "0") && !skip_all_of(c, digits))
        return false;
    if (skip_one_of(c, ".") && !skip_all_of(c, digits))
        return false;
    if (!skip_one_of(c, "eE"))
        return true;
    skip_one_of(c, "+-");
    return skip_all_of(c, digits);
}

static bool skip_scalar(struct cursor *c)
{
    if (c->at < c->end && *c->at == '"')
        return skip_string(c);
    return skip_word(c, "true") || skip_word(c, "false") || skip_word(c, "null") || skip_number(c);
}

static bool skip_key(struct cursor *c, struct span *ret_key)
{
    pass_space(c);
    const char *start = c->at;
    if (!skip_string(c))
        return false;
    *ret_key = (struct span){ start, c->at - start };
    return skip_mark(c, ":");
}

static bool skip_value(struct cursor *c, struct span *ret_value)
{
    bool in_object[MCP_JSON_DEPTH_MAX];
    size_t depth = 0;
    struct span key;

    pass_space(c);
    const char *start = c->at;
    for (;;) {
        if (depth > 0 && in_object[depth - 1] && !skip_key(c, &key))
            return false;
        if (skip_mark(c, "{[")) {
            bool object = c->at[-1] == '{';
            if (depth == MCP_JSON_DEPTH_MAX)
                return false;
            if (!skip_mark(c, object ? "}" : "]")) {
                in_object[depth++] = object;
                continue;
            }
        } else if (!skip_scalar(c)) {
            return false;
        }
        while (depth > 0 && skip_mark(c, in_object[depth - 1] ? "}" : "]"))
            depth--;
        if (depth == 0)
            break;
        if (!skip_mark(c, ","))
            return false;
    }
    *ret_value = (struct span){ start, c->at - start };
    return true;
}

struct span mcp_json_check(struct span text)
{
    struct cursor c = { text.data, text.data + text.size };
    struct span value;

    if (!skip_value(&c, &value))
        return (struct span){ 0 };
    pass_space(&c);
    return c.at == c.end ? value : (struct span){ 0 };
}

bool mcp_json_next(struct span container, size_t *offset, struct span *ret_key,
                   struct span *ret_value)
{
    if (!span_starts(container, ret_key ? '{' : '['))
        return false;

    struct cursor c = { container.data + MAX(*offset, 1), container.data + container.size };
    if (*offset > 0 && !skip_mark(&c, ","))
        return false;
    if ((ret_key && !skip_key(&c, ret_key)) || !skip_value(&c, ret_value))
        return false;
    *offset = c.at - container.data;
    return true;
}

char *mcp_json_text(struct span value)
{
    if (!span_starts(value, '"'))
        return NULL;

    json_t *string = json_loadb(value.data, value.size, JSON_DECODE_ANY, NULL);
    char *text = string ? must_strdup(json_string_value(string)) : NULL;
    json_decref(string);
    return text;
}

/* Go's decoder, for one, folds U+017F to "s" and U+212A to "k". */
static bool is_plain(const char *text)
{
    for (; *text; text++)
        if (!isascii(*text) || iscntrl(*text))
            return false;
    return true;
}

bool mcp_json_pick(struct span object, const char *const *names, struct span *ret_values)
{
    struct span key, value;
    bool clear = true;

    for (size_t i = 0; names[i]; i++)
        ret_values[i] = (struct span){ 0 };
    for (size_t offset = 0; mcp_json_next(object, &offset, &key, &value);) {
        AUTO_FREE char *name = mcp_json_text(key);
        if (!name || !is_plain(name)) {
            clear = false;
            continue;
        }
        for (size_t i = 0; names[i]; i++) {
            bool exact = str_equal(name, names[i]);
            if (exact ? ret_values[i].data != NULL : strcasecmp(name, names[i]) == 0)
                clear = false;
            if (exact)
                ret_values[i] = value;
        }
    }
    return clear;
}

struct span mcp_json_get(struct span object, const char *name)
{
    struct span value;

    mcp_json_pick(object, (const char *[]){ name, NULL }, &value);
    return value;
}
