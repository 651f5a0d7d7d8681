/* tooljail metrics */
#include "client/cli/ask.h"
#include "client/cli/commands.h"
#include "client/cli/exporter.h"
#include "lib/text/text.h"

#include <string.h>

static const char help[] =
    "Usage: tooljail metrics [--listen [ADDRESS]:PORT] [--socket PATH]\n\n"
    "Prints the figures of your calls (for root, everyone's) in Prometheus's text format.\n\n"
    "  --listen [ADDRESS]:PORT   serve them over HTTP at /metrics until SIGTERM; not as root\n\n"
    "Example:\n  tooljail metrics | grep tooljail_calls_total\n";

int command_metrics(int argc, char **argv)
{
    AUTO_ASK struct ask ask = { 0 };
    const char *address = NULL;
    const struct flag flags[] = { { "listen", .value = &address }, { 0 } };

    int r = ask_parse(&ask, argc, argv, flags, help, false);
    if (r == 0 && address)
        return ask_finish(&ask, exporter_serve(address, ask.socket, &ask.err));
    if (r == 0)
        r = ask_call(&ask, "GetMetrics");

    const char *text = json_string_value(json_object_get(ask.reply, "text"));
    AUTO_FREE char *lines = must_strdup(text ? text : "");
    char *rest = NULL;
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        AUTO_FREE char *printable = text_printable(line);
        puts(printable);
    }
    return ask_finish(&ask, r);
}
