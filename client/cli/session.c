/* tooljail session */
#include "client/cli/session.h"

#include "client/base/report.h"
#include "client/base/writable.h"
#include "client/cli/commands.h"
#include "lib/policy/limits.h"

#include <errno.h>

static const char help[] =
    "Usage: tooljail session open [OPTIONS]\n"
    "       tooljail session list [--tenant NAME]\n"
    "       tooljail session update ID [OPTIONS]\n"
    "       tooljail session pause|resume|close ID...\n\n"
    "A session is a jail that lasts: its /tmp, HOME, loopback and background processes stay from\n"
    "one `tooljail run --session` to the next. `open` prints its id, and has a --help of its own.\n"
    "So has `update`, which changes its hosts, request rules and secrets.\n"
    "`pause` freezes its processes. `close` ends them, and prints what the session has cost.\n\n"
    "  --tenant NAME  list only this tenant's\n"
    "  --uid UID      for root: the session to pause, resume or close is this caller's\n"
    "  --json         one JSON object a line; for `close`, the receipt\n"
    "  --socket PATH  the supervisor's socket\n\n"
    "Example:\n"
    "  id=$(tooljail session open)\n"
    "  tooljail run --session \"$id\" -- make\n"
    "  tooljail session close \"$id\"\n";

static const char open_help[] =
    "Usage: tooljail session open [OPTIONS]\n\n"
    "Builds a jail that lasts, and prints its id. The options are those of `tooljail run`, but\n"
    "for the receipt's. The limits bound all its processes together; --timeout is its lifetime.\n\n"
    "  --idle-timeout 30min      close it when it has not been used for this long\n"
    "  --json                    print {\"session\": ID}\n\n"
    "Example:\n"
    "  tooljail session open --id work --memory 2G --allow-host registry.npmjs.org\n";

int session_open_with(struct ask *ask, struct options *options, const char *idle,
                      bool protect_policy)
{
    json_auto_t *requests = must(json_pack("[OO*]", options->request, options->fallback));
    int64_t idle_usec = 0;
    int r = 0;

    if (options->operands[0])
        return error_set(&ask->err, EINVAL,
                         "`tooljail session open` takes only options, not \"%s\": --id names a "
                         "session, and `tooljail run --session` runs a command in it",
                         options->operands[0]);
    if (options->receipt || options->stats)
        return error_set(&ask->err, EINVAL,
                         "a session has no receipt until it ends: `tooljail session close` prints "
                         "a summary, or with --json the receipt");
    if (idle && limit_parse(LIMIT_TIMEOUT, idle, &idle_usec, &ask->err) < 0)
        return error_set(&ask->err, EINVAL, "--idle-timeout: %s", ask->err.message);
    if (idle_usec == LIMIT_CEILING)
        idle_usec = limit_infos[LIMIT_TIMEOUT].most;
    ask->socket = options->socket;
    if (ask_connect(ask) < 0)
        return endpoint_blame_session(&ask->err);
    if (protect_policy &&
        writable_protect_policy(ask->link, requests, options->request, &ask->err) < 0)
        return -ask->err.code;
    for (json_t *request = options->request; request;
         request = options_retry_work(options, ask->link, r)) {
        if (idle)
            json_object_set_new(request, "idleTimeoutUsec", json_integer(idle_usec));
        r = link_call(ask->link, "OpenSession", request, &ask->reply, &ask->err);
    }
    if (r == 0)
        options_tell(options);
    return r;
}

static int session_open(int argc, char **argv)
{
    AUTO_ASK struct ask ask = { 0 };
    __attribute__((cleanup(options_done))) struct options options = { 0 };
    const char *idle = NULL;
    bool json = false;
    const struct flag flags[] = { { "idle-timeout", .value = &idle },
                                  { "json", .set = &json },
                                  { 0 } };

    int r = options_parse(argc, argv, flags, open_help, &options, &ask.err);
    if (r == 0)
        r = session_open_with(&ask, &options, idle, true);
    if (r == 0 && json)
        print_json_line(ask.reply);
    else if (r == 0)
        print_cell(ask.reply, "session", 0);
    return ask_finish(&ask, r);
}

static void print_table(const json_t *sessions)
{
    int id_width = column_width(sessions, "id", 2);
    int tenant_width = column_width(sessions, "tenant", 6);
    int stage_width = column_width(sessions, "stage", 5);
    bool stages = false;

    for (size_t i = 0; i < json_array_size(sessions); i++)
        stages |= json_is_string(json_object_get(json_array_get(sessions, i), "stage"));
    printf("%-*s  %6s  %-*s  %-7s  %8s  %8s  %8s  %8s  ", id_width, "ID", "UID", tenant_width,
           "TENANT", "STATE", "COMMANDS", "AGE", "CPU", "PEAK");
    if (stages)
        printf("%-*s  ", stage_width, "STAGE");
    puts("POLICY");
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        const json_t *session = json_array_get(sessions, i);
        const json_t *usage = json_object_get(session, "usage");

        print_cell(session, "id", id_width);
        printf("%6lld  ", json_integer_value(json_object_get(session, "callerUid")));
        print_cell(session, "tenant", tenant_width);
        print_cell(session, "state", 7);
        printf("%8lld  %8s  %8s  %8s  ", json_integer_value(json_object_get(session, "commands")),
               age_of(session, "startedAt").text, report_figure(usage, "cpuUsec", UNIT_USEC).text,
               report_figure(usage, "memoryPeakBytes", UNIT_BYTES).text);
        if (stages)
            print_cell(session, "stage", stage_width);
        print_cell(session, "policy", 0);
    }
}

static int session_list(int argc, char **argv)
{
    return ask_list(argc, argv, help, "ListSessions", "sessions", print_table);
}

/* The receipt leaves out what the commands' receipts have counted, so the bill takes its totals
 * from the list. */
int session_close_one(struct ask *ask, bool json)
{
    json_auto_t *session = NULL;

    if ((!json && ask_find_session(ask, NULL, &session) < 0) || ask_call(ask, "CloseSession") < 0)
        return -ask->err.code;

    const json_t *receipt = json_object_get(ask->reply, "receipt");
    if (json)
        print_json_line(receipt);
    else
        report_bill(receipt, json_object_get(session ? session : receipt, "usage"), stdout);
    report_warnings(receipt);
    return 0;
}

static int pause_one(struct ask *ask, UNUSED bool json)
{
    return ask_call(ask, "PauseSession");
}

static int resume_one(struct ask *ask, UNUSED bool json)
{
    return ask_call(ask, "ResumeSession");
}

/* Goes on after a session that is not there, as `kill` does. */
static int change_each(int argc, char **argv, int (*change)(struct ask *ask, bool json))
{
    AUTO_ASK struct ask ask = { 0 };
    const char *uid = NULL;
    bool json = false;
    const struct flag flags[] = { { "uid", .value = &uid }, { "json", .set = &json }, { 0 } };
    int status = 0;

    int r = ask_parse(&ask, argc, argv, flags, help, true);
    if (r == 0 && !ask.operands[0])
        r = error_set(&ask.err, EINVAL, "name a session, by the id that `session list` shows");
    if (r == 0)
        r = ask_set_uid(&ask, uid);
    if (r != 0)
        return ask_finish(&ask, r);
    for (char **id = ask.operands; *id && (r == 0 || r == -ESRCH); id++) {
        r = ask_set(&ask, "session", *id);
        if (r == 0)
            r = change(&ask, json);
        status |= ask_finish(&ask, r);
    }
    return status;
}

int command_session(int argc, char **argv)
{
    const char *verb = argc > 1 ? argv[1] : "";
    AUTO_FREE char *name = must_printf("session %s", verb);

    if (str_equal(verb, "--help") || str_equal(verb, "-h"))
        return fputs(help, stdout) < 0 ? EXIT_REFUSED : 0;
    argv[1] = name; /* for messages */
    if (str_equal(verb, "open"))
        return session_open(argc - 1, argv + 1);
    if (str_equal(verb, "list"))
        return session_list(argc - 1, argv + 1);
    if (str_equal(verb, "update"))
        return command_session_update(argc - 1, argv + 1);
    if (str_equal(verb, "pause"))
        return change_each(argc - 1, argv + 1, pause_one);
    if (str_equal(verb, "resume"))
        return change_each(argc - 1, argv + 1, resume_one);
    if (str_equal(verb, "close"))
        return change_each(argc - 1, argv + 1, session_close_one);
    return complain("`tooljail session` is followed by open, list, update, pause, resume or close");
}
