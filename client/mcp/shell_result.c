/* A command's receipt, as a result for the model. */
#include "client/mcp/shell.h"

#include "lib/text/text.h"
#include "lib/text/units.h"

#include <stdlib.h>
#include <string.h>

/* The receipt's fields that a result repeats as structured content. */
json_t *shell_result_schema(void)
{
    static const char text[] = "{\"type\": \"object\", \"properties\": {"
                               "\"id\": {\"type\": \"string\"},"
                               "\"outcome\": {\"type\": \"string\"},"
                               "\"exitCode\": {\"type\": [\"integer\", \"null\"]},"
                               "\"signal\": {\"type\": [\"integer\", \"null\"]},"
                               "\"message\": {\"type\": \"string\"},"
                               "\"stdout\": {\"type\": \"object\"},"
                               "\"stderr\": {\"type\": \"object\"},"
                               "\"denials\": {\"type\": \"array\"},"
                               "\"hints\": {\"type\": \"array\"},"
                               "\"warnings\": {\"type\": \"array\"},"
                               "\"usage\": {\"type\": \"object\"}}}";

    return must(json_loads(text, 0, NULL));
}

static int64_t number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

void shell_print_bytes(const char *data, size_t size, FILE *stream)
{
    AUTO_FREE char *text = mcp_valid_text(data, size);

    fprintf(stream, "%s%s", text, size > 0 && data[size - 1] != '\n' ? "\n" : "");
}

struct span shell_bytes(const json_t *bytes)
{
    const json_t *text = json_object_get(bytes, "text");
    const char *base64 = mcp_receipt_text(bytes, "base64");
    size_t size = 0;

    if (json_is_string(text))
        return span_copy((struct span){ json_string_value(text), json_string_length(text) });

    char *data = base64_decode(base64, strlen(base64), &size);
    return data ? (struct span){ data, size } : span_copy(span_of(""));
}

static void print_output(const json_t *output, const char *heading, FILE *stream)
{
    struct span kept = shell_bytes(output);
    size_t head = 0;

    if (kept.size > 0)
        fputs(heading, stream);
    if (kept.size > 0 && json_is_true(json_object_get(output, "truncated"))) {
        head = MIN((size_t)number(output, "headBytes"), kept.size);
        shell_print_bytes(kept.data, head, stream);
        fprintf(stream, "[%lld bytes left out]\n",
                (long long)(number(output, "bytes") - kept.size));
    }
    shell_print_bytes(kept.data + head, kept.size - head, stream);
    span_free(&kept);
}

static void print_usage(const json_t *usage, FILE *stream)
{
    static const struct {
        const char *key, *label;
        enum unit unit;
    } figures[] = {
        { "wallUsec", "time", UNIT_USEC },
        { "cpuUsec", "CPU", UNIT_USEC },
        { "memoryPeakBytes", "memory", UNIT_BYTES },
    };
    const char *before = "\nUsage: ";

    for (size_t i = 0; i < ARRAY_LEN(figures); i++) {
        if (!json_is_integer(json_object_get(usage, figures[i].key)))
            continue;
        fprintf(stream, "%s%s %s", before, figures[i].label,
                unit_format(figures[i].unit, number(usage, figures[i].key)).text);
        before = ", ";
    }
}

void shell_print_ending(const json_t *receipt, FILE *stream)
{
    fprintf(stream, "[%s] %s", mcp_receipt_text(receipt, "outcome"),
            mcp_receipt_text(receipt, "message"));
    mcp_receipt_print_notes(receipt, stream);
    print_usage(json_object_get(receipt, "usage"), stream);
}

json_t *shell_result(json_t *receipt)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));
    const char *outcome = mcp_receipt_text(receipt, "outcome");

    print_output(json_object_get(receipt, "stdout"), "", stream);
    print_output(json_object_get(receipt, "stderr"), "[stderr]\n", stream);
    shell_print_ending(receipt, stream);
    fclose(stream);

    bool succeeded = str_equal(outcome, "exited") && number(receipt, "exitCode") == 0;
    json_t *result = mcp_tool_result(must(text), !succeeded);
    json_t *structured = must(json_object()), *type;
    json_auto_t *schema = shell_result_schema();
    const char *key;
    json_object_foreach (json_object_get(schema, "properties"), key, type)
        json_object_set(structured, key, json_object_get(receipt, key));
    json_object_set_new(result, "structuredContent", structured);
    return result;
}
