/* tooljail logs */
#include "client/base/outside.h"
#include "client/base/report.h"
#include "client/cli/ask.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/terminal.h"

#include <errno.h>

static const char help[] =
    "Usage: tooljail logs [OPTIONS] CALL-ID\n\n"
    "Prints the kept stdout and stderr of a command that `tooljail run --detach` started.\n\n"
    "  --follow       go on until the command ends, and exit as `run` would\n"
    "  --json         one JSON object a line; the last is the receipt, once there is one\n"
    "  --uid UID      for root: the call is this caller's\n"
    "  --socket PATH  the supervisor's socket\n\n"
    "Example:\n"
    "  tooljail logs --follow \"$(tooljail run --session work --detach -- make)\"\n";

static int print_reply(struct ask *ask, bool json, bool is_last)
{
    json_int_t dropped = json_integer_value(json_object_get(ask->reply, "droppedBytes"));

    if (dropped > 0)
        complain("%lld bytes of output were dropped here: only the latest is kept", dropped);
    if (json && json_object_size(ask->reply) > 0)
        print_json_line(ask->reply);

    int r = json || is_last ? 0 : output_print(ask->reply, NULL);
    return r < 0 ? error_system(&ask->err, -r, "write the output") : ask_flush(ask);
}

/* Leaves the last reply in `ask`. */
static int print_replies(struct ask *ask, bool json)
{
    int more = 1;

    if (ask_connect(ask) < 0 ||
        link_send(ask->link, "Attach", ask->parameters, true, NULL, 0, &ask->err) < 0)
        return -ask->err.code;
    while (more) {
        json_decref(ask->reply);
        more = link_receive(ask->link, true, &ask->reply, &ask->err);
        if (more < 0 || print_reply(ask, json, !more) < 0)
            return -ask->err.code;
    }
    return 0;
}

int command_logs(int argc, char **argv)
{
    AUTO_ASK struct ask ask = { 0 };
    const char *uid = NULL;
    bool follow = false, json = false;
    const struct flag flags[] = {
        { "follow", .set = &follow },
        { "json", .set = &json },
        { "uid", .value = &uid },
        { 0 },
    };

    int r = ask_parse(&ask, argc, argv, flags, help, true);
    if (r == 0 && (!ask.operands[0] || ask.operands[1]))
        r = error_set(&ask.err, EINVAL, "name one call, by the id that `run --detach` printed");
    if (r == 0)
        r = ask_set(&ask, "id", ask.operands[0]);
    if (r == 0)
        r = ask_set_uid(&ask, uid);
    if (r != 0)
        return ask_finish(&ask, r);

    json_object_set_new(ask.parameters, "follow", json_boolean(follow));
    if (!json)
        terminal_lend();
    r = print_replies(&ask, json);
    terminal_take_back(!report_has_outcome(ask.reply, "exited"));
    if (follow && (r == -ECONNRESET || (r == 0 && !json_object_get(ask.reply, "outcome"))))
        return complain("lost the supervisor before the command had ended; if it was only "
                        "restarted, the command goes on and can be followed again");
    if (r < 0 || !follow)
        return ask_finish(&ask, r);
    outside_check_hints(ask.reply);
    report_ending(ask.reply);
    return report_exit_status(ask.reply);
}
