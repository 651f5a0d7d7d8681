#include "client/mcp/gateway.h"

#include "lib/text/text.h"

#include <stdlib.h>
#include <string.h>

#define QUOTED_LINES 10 /* from each end */

/* A JavaScript or Java stack frame, which would crowd out the error above it. */
static bool is_frame(const char *line)
{
    size_t indent = strspn(line, " \t");

    return indent > 0 && str_starts(line + indent, "at ");
}

static void quote_log(const struct excerpt *log, FILE *stream)
{
    AUTO_FREE char *text = excerpt_text(log);
    AUTO_STRV struct strv lines = { 0 };

    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (line[strspn(line, " \t")] && !is_frame(line))
            strv_take(&lines, must(strndup(line, MCP_QUOTE_MAX)));
    if (lines.count > 0)
        fputs("\nIts stderr:", stream);
    for (size_t i = 0; i < lines.count; i++) {
        AUTO_FREE char *printable = text_printable(lines.items[i]);
        if (i < QUOTED_LINES || i + QUOTED_LINES >= lines.count)
            fprintf(stream, "\n| %s", printable);
        else if (i == QUOTED_LINES)
            fputs("\n[...]", stream);
    }
}

char *mcp_ending_explain(const struct mcp_server *server, const json_t *receipt,
                         const struct error *err)
{
    char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));
    const char *outcome = mcp_receipt_text(receipt, "outcome");
    const char *stage =
        mcp_receipt_text(json_array_get(server->gateway->tools.requests, server->rights), "stage");

    if (server->stop_reason)
        fputs(server->stop_reason, stream);
    else
        fputs(receipt ? "The jailed server has ended." : "The server could not be run.", stream);
    if (!receipt)
        fprintf(stream, "\nCause: %s", err->message);
    else if (!server->stop_reason || !str_equal(outcome, "canceled"))
        fprintf(stream, "\nCause (%s): %s", outcome, mcp_receipt_text(receipt, "message"));
    mcp_receipt_print_notes(receipt, stream);
    if (*stage && server->stop_reason && !server->answered && !mcp_room_lacking(server))
        fprintf(stream, "\nIt may have waited for the stage %s, which serves one jail at a time.",
                stage);
    if (server->last_stray)
        fprintf(stream, "\nIts last output that was not JSON-RPC: %s", server->last_stray);
    quote_log(&server->excerpt, stream);
    fputs("\nThe next call gets a new server, which remembers nothing but its files.", stream);
    fclose(stream);
    return must(text);
}

void mcp_ending_advise(struct mcp_server *server, json_t *receipt)
{
    struct mcp_gateway *gateway = server->gateway;
    const json_t *hint = NULL;
    size_t i = 0;

    if (!receipt || mcp_room_lacking(server) ||
        str_equal(mcp_receipt_text(receipt, "outcome"), "setup_failed"))
        return;
    mcp_advice_add(&gateway->advice, server->rights, &server->excerpt, server->answered, receipt);
    json_array_foreach (json_object_get(receipt, "hints"), i, hint)
        mcp_session_log(&gateway->session, "tooljail: hint: %s", json_string_value(hint));
}

void mcp_ending_note(const struct mcp_server *server, json_t *receipt)
{
    const char *reason = server->stop_reason;
    AUTO_FREE char *valid = reason ? mcp_valid_text(reason, strlen(reason)) : NULL;

    json_object_set_new(receipt, "mcp",
                        json_pack("{ss ss* ss*}", "role", mcp_role_name(server->role), "tool",
                                  server->tool, "stopped", valid));
}
