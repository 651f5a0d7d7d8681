/* What tools/list tells the model. */
#include "client/mcp/shell.h"

#include "client/mcp/setup.h"
#include "lib/text/units.h"

#include <stdlib.h>

#define RULES_SHOWN_MAX 16

static const char *describe_workspace(const json_t *request, const json_t *plan, bool in_session)
{
    if (!json_is_true(json_object_get(plan, "workspaceWritable")))
        return "read-only";
    if (json_object_get(request, "discard"))
        return in_session ? "writable, but every change to it is thrown away when the session ends"
                          : "writable, but every change to it is thrown away when the call ends";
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

static json_t *describe_run(const json_t *request, const json_t *plan, bool online, bool in_session)
{
    AUTO_FREE char *network = describe_network(plan, online);

    return must(json_sprintf(
        "Runs a shell command in %s jail, with no input, and returns its output and exit "
        "status. The workspace, %s, is %s. %s %s "
        "A call may take %s%s and use %s of memory. Of long output, the head and the tail are "
        "kept.",
        in_session ? "a lasting" : "a fresh",
        mcp_receipt_text(request,
                         json_object_get(request, "workspaceAt") ? "workspaceAt" : "workspace"),
        describe_workspace(request, plan, in_session),
        in_session ? "The current folder, exported variables, /tmp and background processes last "
                     "from one call to the next. What a process prints after its call has ended is "
                     "lost, so start servers and long work with `background`."
                   : "Only files in writable folders last from one call to the next: /tmp, "
                     "variables, the current folder and background processes do not.",
        network, unit_format(UNIT_USEC, mcp_limit_in(plan, LIMIT_TIMEOUT)).text,
        in_session ? ", or its `timeout`," : "",
        unit_format(UNIT_BYTES, mcp_limit_in(plan, LIMIT_MEMORY)).text));
}

void shell_describe(struct mcp_shell *shell, const json_t *request, const json_t *plan)
{
    bool online = json_array_size(json_object_get(plan, "hosts")) > 0;

    shell->listed = must(json_array());
    for (const struct shell_tool *const *each = shell->tools; *each; each++) {
        const struct shell_tool *tool = *each;
        bool runs = !tool->description;
        json_array_append_new(
            shell->listed,
            json_pack("{ss so so so* s{sb so*}}", "name", tool->name, "description",
                      runs ? describe_run(request, plan, online, shell->in_session)
                           : json_string(tool->description),
                      "inputSchema", shell_arguments_schema(tool), "outputSchema",
                      runs ? shell_result_schema() : NULL, "annotations", "openWorldHint",
                      runs && online, "readOnlyHint", tool->read_only ? json_true() : NULL));
    }
}
