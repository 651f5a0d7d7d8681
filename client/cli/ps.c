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
    int session_width = column_width(calls, "session", 7);
    bool sessions = false;

    for (size_t i = 0; i < json_array_size(calls); i++)
        sessions |= json_is_string(json_object_get(json_array_get(calls, i), "session"));
    printf("%-*s  %6s  %-*s  %-9s  %8s  %-*s  ", id_width, "ID", "UID", tenant_width, "TENANT",
           "STATE", "AGE", policy_width, "POLICY");
    if (sessions)
        printf("%-*s  ", session_width, "SESSION");
    puts("COMMAND");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);

        print_cell(call, "id", id_width);
        printf("%6lld  ", json_integer_value(json_object_get(call, "callerUid")));
        print_cell(call, "tenant", tenant_width);
        print_cell(call, "state", 9);
        printf("%8s  ",
               unit_format(UNIT_USEC, json_integer_value(json_object_get(call, "ageUsec"))).text);
        print_cell(call, "policy", policy_width);
        if (sessions)
            print_cell(call, "session", session_width);
        print_cell(call, "command", 0);
    }
}

int command_ps(int argc, char **argv)
{
    return ask_list(argc, argv, help, "List", "calls", print_table);
}
