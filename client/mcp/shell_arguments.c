/* A tool's table of parameters, as its schema and as the check of a call's arguments. */
#include "client/mcp/shell.h"

#include <stdlib.h>

#define NUMBER_BYTES_MAX 64

static bool is_type(const struct shell_parameter *parameter, const char *type)
{
    return str_equal(parameter->type, type);
}

json_t *shell_arguments_schema(const struct shell_tool *tool)
{
    json_t *properties = must(json_object()), *required = must(json_array());

    for (const struct shell_parameter *p = tool->parameters; p->name; p++) {
        json_object_set_new(properties, p->name,
                            json_pack("{ss ss}", "type", p->type, "description", p->description));
        if (p->required)
            json_array_append_new(required, json_string(p->name));
    }
    return must(json_pack("{ss so so sb}", "type", "object", "properties", properties, "required",
                          required, "additionalProperties", false));
}

static char *read_string(const struct shell_parameter *p, struct span given, json_t *arguments)
{
    AUTO_FREE char *text = mcp_json_text(given);

    if (!span_starts(given, '"'))
        return must_printf("\"%s\" must be a string.", p->name);
    if (!text)
        return must_printf("\"%s\" must be valid Unicode without NUL characters.", p->name);
    if (span_of(text).size > p->most)
        return must_printf("\"%s\" may have at most %zu bytes. Split the work into several calls.",
                           p->name, p->most);
    json_object_set_new(arguments, p->name, json_string_nocheck(text));
    return NULL;
}

static char *read_value(const struct shell_parameter *p, struct span given, json_t *arguments)
{
    if (is_type(p, "string"))
        return read_string(p, given, arguments);

    json_auto_t *value =
        json_loadb(given.data, MIN(given.size, NUMBER_BYTES_MAX), JSON_DECODE_ANY, NULL);
    double number = json_number_value(value);
    if (is_type(p, "boolean") && !json_is_boolean(value))
        return must_printf("\"%s\" must be true or false.", p->name);
    if (!is_type(p, "boolean") && (number <= 0 || number > (double)p->most ||
                                   (is_type(p, "integer") && number != (double)(size_t)number)))
        return must_printf("\"%s\" must be a positive %s, at most %zu.", p->name, p->type, p->most);
    json_object_set(arguments, p->name, value);
    return NULL;
}

static char *list_parameters(const struct shell_tool *tool)
{
    char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));

    fputs("The tool takes exactly these arguments, each once:", stream);
    for (const struct shell_parameter *p = tool->parameters; p->name; p++)
        fprintf(stream, " \"%s\" (%s%s)%c", p->name, p->required ? "" : "optional ", p->type,
                p[1].name ? ',' : '.');
    fclose(stream);
    return must(text);
}

static const struct shell_parameter *find_parameter(const struct shell_tool *tool, struct span key)
{
    AUTO_FREE char *name = mcp_json_text(key);

    for (const struct shell_parameter *p = tool->parameters; name && p->name; p++)
        if (str_equal(name, p->name))
            return p;
    return NULL;
}

/* Some models send null for what they leave out. */
char *shell_arguments_read(const struct shell_tool *tool, struct span given, json_t *arguments)
{
    struct span key, value;

    for (size_t offset = 0; mcp_json_next(given, &offset, &key, &value);) {
        const struct shell_parameter *p = find_parameter(tool, key);
        if (!p || json_object_get(arguments, p->name))
            return list_parameters(tool);

        char *fault = span_starts(value, 'n') ? NULL : read_value(p, value, arguments);
        if (fault)
            return fault;
    }
    for (const struct shell_parameter *p = tool->parameters; p->name; p++)
        if (p->required && !json_object_get(arguments, p->name))
            return list_parameters(tool);
    return NULL;
}
