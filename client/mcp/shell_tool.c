#include "client/mcp/shell.h"

#include "lib/text/text.h"
#include "lib/text/units.h"

#include <stdlib.h>
#include <string.h>

#define RULES_SHOWN_MAX 16

/* The receipt's fields that a result repeats as structured content. */
static json_t *output_schema(void)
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

static const char *describe_workspace(const json_t *request, const json_t *plan)
{
    if (!json_is_true(json_object_get(plan, "workspaceWritable")))
        return "read-only";
    if (json_object_get(request, "discard"))
        return "writable, but every change to it is thrown away when the call ends";
    if (json_object_get(request, "stage"))
        return "writable; changes to it are staged, so later calls see them, and the host does "
               "once the user commits them";
    return "writable";
}

static void describe_rules(const json_t *rules, FILE *stream)
{
    size_t count = json_array_size(rules), shown = MIN(count, RULES_SHOWN_MAX);

    if (count == 0)
        return;
    fputs(" A host in this list takes only the listed requests: ", stream);
    for (size_t i = 0; i < shown; i++)
        fprintf(stream, "%s`%s`", i ? ", " : "",
                mcp_receipt_text(json_array_get(rules, i), "pattern"));
    if (shown < count)
        fprintf(stream, " and %zu more", count - shown);
    fputc('.', stream);
}

static void describe_secrets(const json_t *secrets, FILE *stream)
{
    const json_t *secret = NULL, *host = NULL;
    size_t i = 0, j = 0;

    if (json_array_size(secrets) == 0)
        return;
    fputs(" These variables hold placeholders for secrets; use one in a request's header, or as a "
          "password, and the proxy sends the real value, to its hosts only: ",
          stream);
    json_array_foreach (secrets, i, secret) {
        fprintf(stream, "%s$%s (", i ? ", " : "", mcp_receipt_text(secret, "name"));
        json_array_foreach (json_object_get(secret, "hosts"), j, host)
            fprintf(stream, "%s%s", j ? ", " : "",
                    json_is_string(host) ? json_string_value(host) : "");
        fputc(')', stream);
    }
    fputc('.', stream);
}

static char *describe_network(const json_t *plan, bool online)
{
    char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));

    fputs(online ? "Only some hosts can be reached, through a proxy." : "There is no network.",
          stream);
    describe_rules(json_object_get(plan, "requests"), stream);
    describe_secrets(json_object_get(plan, "secrets"), stream);
    fclose(stream);
    return must(text);
}

json_t *mcp_shell_describe(const json_t *request, const json_t *plan)
{
    const json_t *limits = json_object_get(plan, "limits");
    bool online = json_array_size(json_object_get(plan, "hosts")) > 0;
    AUTO_FREE char *network = describe_network(plan, online);
    AUTO_FREE char *description = must_printf(
        "Runs a shell command in a fresh jail, with no input, and returns its output and exit "
        "status. The workspace, %s, is %s. Only files in writable folders last from one call to "
        "the next: /tmp, variables, the current folder and background processes do not. %s "
        "A call may take %s and use %s of memory. Of long output, the head and the tail are kept.",
        mcp_receipt_text(request,
                         json_object_get(request, "workspaceAt") ? "workspaceAt" : "workspace"),
        describe_workspace(request, plan), network,
        unit_format(UNIT_USEC, number(limits, "timeoutUsec")).text,
        unit_format(UNIT_BYTES, number(limits, "memoryBytes")).text);
    json_t *input =
        must(json_pack("{ss s{s{ss ss}} s[s] sb}", "type", "object", "properties", "command",
                       "type", "string", "description", "The command, in shell syntax", "required",
                       "command", "additionalProperties", false));

    return must(json_pack("{ss ss so so s{sb}}", "name", "run", "description", description,
                          "inputSchema", input, "outputSchema", output_schema(), "annotations",
                          "openWorldHint", online));
}

static void print_bytes(const char *data, size_t size, FILE *stream)
{
    AUTO_FREE char *text = mcp_valid_text(data, size);

    fprintf(stream, "%s%s", text, size > 0 && data[size - 1] != '\n' ? "\n" : "");
}

static void print_output(const json_t *output, const char *heading, FILE *stream)
{
    const json_t *text = json_object_get(output, "text");
    const char *base64 = mcp_receipt_text(output, "base64");
    size_t size = json_string_length(text);
    AUTO_FREE char *decoded = *base64 ? base64_decode(base64, strlen(base64), &size) : NULL;
    const char *data = decoded ? decoded : json_string_value(text);

    if (!data || size == 0)
        return;
    fputs(heading, stream);
    if (json_is_true(json_object_get(output, "truncated"))) {
        size_t head = MIN((size_t)number(output, "headBytes"), size);
        print_bytes(data, head, stream);
        fprintf(stream, "[%lld bytes left out]\n", (long long)(number(output, "bytes") - size));
        data += head;
        size -= head;
    }
    print_bytes(data, size, stream);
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

json_t *mcp_shell_result(json_t *receipt)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));
    const char *outcome = mcp_receipt_text(receipt, "outcome");

    print_output(json_object_get(receipt, "stdout"), "", stream);
    print_output(json_object_get(receipt, "stderr"), "[stderr]\n", stream);
    fprintf(stream, "[%s] %s", outcome, mcp_receipt_text(receipt, "message"));
    mcp_receipt_print_notes(receipt, stream);
    print_usage(json_object_get(receipt, "usage"), stream);
    fclose(stream);

    bool succeeded = str_equal(outcome, "exited") && number(receipt, "exitCode") == 0;
    json_t *result = mcp_tool_result(must(text), !succeeded);
    json_t *structured = must(json_object()), *type;
    json_auto_t *schema = output_schema();
    const char *key;
    json_object_foreach (json_object_get(schema, "properties"), key, type)
        json_object_set(structured, key, json_object_get(receipt, key));
    json_object_set_new(result, "structuredContent", structured);
    return result;
}
