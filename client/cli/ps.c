/* tooljail ps */
#include "client/cli/ask.h"
#include "client/cli/commands.h"
#include "lib/text/units.h"

static const char help[] = "Usage: tooljail ps [OPTIONS]\n\n"
                           "Lists your running and queued calls; for root, everyone's.\n\n"
                           "  --tenant NAME  only this tenant's\n"
                           "  --json         one JSON object a line\n"
                           "  --socket PATH  the supervisor's socket\n\n"
                           "Example:\n  tooljail ps --tenant acme\n";

static void print_table(const json_t *calls)
{
    int id_width = column_width(calls, "id", 2);
    int tenant_width = column_width(calls, "tenant", 6);
    int policy_width = column_width(calls, "policy", 6);

    printf("%-*s  %6s  %-*s  %-9s  %8s  %-*s  COMMAND\n", id_width, "ID", "UID", tenant_width,
           "TENANT", "STATE", "AGE", policy_width, "POLICY");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);

        print_cell(call, "id", id_width);
        printf("%6lld  ", json_integer_value(json_object_get(call, "callerUid")));
        print_cell(call, "tenant", tenant_width);
        print_cell(call, "state", 9);
        printf("%8s  ",
               unit_format(UNIT_USEC, json_integer_value(json_object_get(call, "ageUsec"))).text);
        print_cell(call, "policy", policy_width);
        print_cell(call, "command", 0);
    }
}

int command_ps(int argc, char **argv)
{
    AUTO_ASK struct ask ask = { 0 };
    const char *tenant = NULL;
    bool json = false;
    const struct flag flags[] = { { "tenant", .value = &tenant }, { "json", .set = &json }, { 0 } };

    int r = ask_parse(&ask, argc, argv, flags, help, false);
    if (r == 0)
        r = ask_set(&ask, "tenant", tenant);
    if (r == 0)
        r = ask_call(&ask, "List");
    if (r != 0)
        return ask_finish(&ask, r);

    const json_t *calls = json_object_get(ask.reply, "calls");
    if (!json)
        print_table(calls);
    for (size_t i = 0; json && i < json_array_size(calls); i++)
        print_json_line(json_array_get(calls, i));
    return ask_finish(&ask, 0);
}
