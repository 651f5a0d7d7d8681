/* jansson parses and keeps an object's order but no positions. So nodes walk its tree and the text,
 * by then known to be valid JSON, side by side. */
#include "lib/policy/document.h"

#include "lib/text/spelling.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"
#define KEYS_MAX 32

/* Puts the position of `at` before the error's message. A column is a character, not a byte. */
static int locate(const struct document *document, const char *at)
{
    int line = 1, column = 1;

    for (const char *c = document->text; c < at; c++) {
        line += *c == '\n';
        column = *c == '\n' ? 1 : column + ((*c & 0xc0) != 0x80);
    }
    return error_set(document->err, EINVAL, "%s:%d:%d: %s", document->name, line, column,
                     document->err->message);
}

static int refuse_at(const struct document *document, const char *at, const char *message)
{
    error_set(document->err, EINVAL, "%s", message);
    return locate(document, at);
}

/* From an opening quote to the closing one, or to the last byte if there is none. */
static size_t string_span(const char *quote)
{
    size_t i = 1;

    while (quote[i] && quote[i] != '"')
        i += quote[i] == '\\' && quote[i + 1] ? 2 : 1;
    return quote[i] ? i : i - 1;
}

/* Blanks out comments and trailing commas, and bounds the work left for jansson. */
static int make_plain(struct document *document, size_t max_values)
{
    char *comma = NULL;
    int depth = 0;

    for (char *at = document->text; *(at += strspn(at, BLANKS)); at++) {
        if (at[0] == '/' && at[1] == '/') {
            size_t length = strcspn(at, "\r\n");
            memset(at, ' ', length);
            at += length - 1;
            continue;
        }
        bool opens = *at == '{' || *at == '[', closes = *at == '}' || *at == ']';
        if (*at == '#' || *at == '/')
            return refuse_at(document, at, "a comment starts with //");
        if (*at == '`' || *at == '\'')
            return refuse_at(document, at, "JSON has only double quotes, and no Markdown fence");
        if (opens && ++depth > DOCUMENT_DEPTH_MAX)
            return refuse_at(document, at, "this is nested too deeply");
        if ((opens || *at == ',') && ++document->value_count > max_values) {
            error_set(document->err, EINVAL, "the file has more than %zu values", max_values);
            return locate(document, at);
        }
        if (closes && comma)
            *comma = ' ';
        depth -= closes;
        comma = *at == ',' ? at : NULL;
        at += *at == '"' ? string_span(at) : 0;
    }
    return 0;
}

static void skip(struct position *position, const char *characters)
{
    for (size_t n = strspn(position->at, characters); n > 0; n--)
        position->line += *position->at++ == '\n';
}

/* Moves past one key or value, to the start of whatever comes next. */
static void skip_value(struct position *position)
{
    for (int depth = 0; depth > 0 || !strchr(",:}]", *position->at); position->at++) {
        char c = *position->at;
        depth += (c == '{' || c == '[') - (c == '}' || c == ']');
        position->line += c == '\n';
        position->at += c == '"' ? string_span(position->at) : 0;
    }
    skip(position, ",:" BLANKS);
}

int document_parse(struct document *document, const char *name, const char *text, size_t size,
                   size_t max_values, struct error *err)
{
    size_t mark = byte_order_mark(text, size);
    json_error_t problem;

    size -= mark;
    *document = (struct document){ .name = name, .err = err };
    document->text = memcpy(must_calloc(size + 1, 1), text + mark, size);
    document->root = (struct node){ .document = document, .start = { document->text, 1 } };
    if (strlen(document->text) < size)
        return refuse_at(document, strchr(document->text, '\0'),
                         "a NUL byte: the file must be text in UTF-8, not UTF-16");
    if (make_plain(document, max_values) < 0)
        return -EINVAL;
    skip(&document->root.start, BLANKS);
    if (!*document->root.start.at)
        return refuse_at(document, document->text, "the file is empty: write at least {}");
    document->root.json =
        json_loadb(document->text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem);
    char *quote = document->root.json ? NULL : strstr(problem.text, " near '");
    if (quote && strstr(quote, "://")) /* a URL may hold a password */
        *quote = '\0';
    if (!document->root.json)
        return refuse_at(document, document->text + MAX(problem.position, 1) - 1,
                         json_error_code(&problem) == json_error_null_character
                             ? "a string cannot hold \\u0000"
                             : problem.text);
    if (!json_is_object(document->root.json))
        return node_refuse(&document->root, "the file must hold one object: {...}");
    return 0;
}

void document_done(struct document *document)
{
    json_decref(document->root.json);
    free(document->text);
    *document = (struct document){ 0 };
}

bool node_next(const struct node *parent, struct node *child)
{
    struct node next = child->json ? *child : *parent;

    if (json_is_object(parent->json)) {
        void *member = child->json
                           ? json_object_iter_next(parent->json, json_object_key_to_iter(next.key))
                           : json_object_iter(parent->json);
        next.key = json_object_iter_key(member);
        next.json = json_object_iter_value(member);
    } else {
        next.index = child->json ? child->index + 1 : 0;
        next.json = json_array_get(parent->json, next.index);
    }
    if (!next.json)
        return false;
    if (child->json) {
        skip_value(&next.start);
    } else {
        next.start.at++;
        skip(&next.start, BLANKS);
    }
    next.key_start = next.start;
    if (json_is_object(parent->json))
        skip_value(&next.start);
    *child = next;
    return true;
}

bool node_find(const struct node *object, const char *key, struct node *ret_child)
{
    for (struct node child = { 0 }; node_next(object, &child);)
        if (str_equal(child.key, key)) {
            *ret_child = child;
            return true;
        }
    return false;
}

char *node_origin(const struct node *node)
{
    return must_printf("%s:%d", node->document->name, node->key_start.line);
}

int node_blame(const struct node *node)
{
    return locate(node->document, node->start.at);
}

int node_refuse(const struct node *node, const char *format, ...)
{
    char message[sizeof(node->document->err->message)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    return refuse_at(node->document, node->start.at, message);
}

int node_refuse_key(const struct node *node, const char *const *known, size_t count)
{
    spelling_refuse(node->document->err, "key", node->key, known, count);
    return locate(node->document, node->key_start.at);
}

int node_expect(const struct node *node, json_type type)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "an object",   [JSON_ARRAY] = "a list",    [JSON_STRING] = "a string",
        [JSON_INTEGER] = "a number",   [JSON_REAL] = "a fraction", [JSON_NULL] = "null",
        [JSON_TRUE] = "true or false",
    };
    json_type found = json_is_false(node->json) ? JSON_TRUE : json_typeof(node->json);

    if (found == type)
        return 0;
    return node_refuse(node, "\"%.64s\" needs %s here, not %s", node->key, names[type],
                       found == JSON_TRUE ? "a boolean" : names[found]);
}

/* A number is read from its own digits, so that 1.5 and "1.5" cannot come to differ. */
static char *quantity_text(const struct node *node)
{
    if (json_is_number(node->json))
        return must(strndup(node->start.at, strcspn(node->start.at, ",}]" BLANKS)));
    if (json_is_string(node->json))
        return must_strdup(json_string_value(node->json));
    node_refuse(node, "\"%.64s\" needs a number, or a string with a number and its unit",
                node->key);
    return NULL;
}

int node_quantity(const struct node *node, enum unit unit, int64_t *ret_value)
{
    AUTO_FREE char *text = quantity_text(node);

    if (!text)
        return -EINVAL;
    return unit_parse(unit, text, ret_value, node->document->err) < 0 ? node_blame(node) : 0;
}

int node_limit(const struct node *node, enum limit *ret_limit, int64_t *ret_value)
{
    const char *keys[LIMIT_COUNT];

    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        keys[limit] = limit_infos[limit].key;
        if (!str_equal(keys[limit], node->key))
            continue;
        AUTO_FREE char *text = quantity_text(node);
        if (!text)
            return -EINVAL;
        *ret_limit = limit;
        return limit_parse(limit, text, ret_value, node->document->err) < 0 ? node_blame(node) : 0;
    }
    return node_refuse_key(node, keys, LIMIT_COUNT);
}

static int read_member(const struct node *member, const struct key *keys, void *target)
{
    const char *names[KEYS_MAX] = { 0 };
    size_t count = 0;

    for (const struct key *key = keys; key->name && count < KEYS_MAX; key++) {
        if (str_equal(key->name, member->key))
            return key->read(member, key, (char *)target + key->offset);
        names[count++] = key->name;
    }
    return node_refuse_key(member, names, count);
}

int node_read(const struct node *object, const struct key *keys, void *target)
{
    int r = node_expect(object, JSON_OBJECT);

    for (struct node member = { 0 }; r >= 0 && node_next(object, &member);)
        r = read_member(&member, keys, target);
    return r;
}

int key_ignored(const struct node *node, UNUSED const struct key *key, UNUSED void *field)
{
    return node_expect(node, JSON_STRING);
}

int key_string(const struct node *node, UNUSED const struct key *key, void *field)
{
    char **string = (char **)field;

    if (node_expect(node, JSON_STRING) < 0)
        return -EINVAL;
    free(*string);
    *string = must_strdup(json_string_value(node->json));
    return 0;
}

int key_bool(const struct node *node, UNUSED const struct key *key, void *field)
{
    *(bool *)field = json_is_true(node->json);
    return node_expect(node, JSON_TRUE);
}

int key_quantity(const struct node *node, const struct key *key, void *field)
{
    int64_t value = 0;

    if (node_quantity(node, key->unit, &value) < 0)
        return -EINVAL;
    if (value < key->least || value > key->most)
        return node_refuse(node, "\"%s\" must be between %s and %s", key->name,
                           unit_format(key->unit, key->least).text,
                           unit_format(key->unit, key->most).text);
    *(int64_t *)field = value;
    return 0;
}
