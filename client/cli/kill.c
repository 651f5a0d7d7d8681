/* tooljail kill */
#include "client/cli/ask.h"
#include "client/cli/commands.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

static const char help[] =
    "Usage: tooljail kill [OPTIONS] ID...\n"
    "       tooljail kill [OPTIONS] --tenant NAME\n\n"
    "Cancels calls: SIGTERM, then the kill after the call's grace period.\n\n"
    "  --tenant NAME    all of this tenant's calls\n"
    "  --signal SIGNAL  only send this signal (INT, SIGUSR1, 10) to calls that have started\n"
    "  --uid UID        for root: the calls are this caller's\n"
    "  --socket PATH    the supervisor's socket\n\n"
    "Example:\n  tooljail kill --signal INT build-17\n";

static int set_signal(struct ask *ask, const char *text)
{
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;

    for (int number = 1; number < NSIG; number++) {
        const char *known = sigabbrev_np(number);
        AUTO_FREE char *digits = must_printf("%d", number);

        if (str_equal(text, digits) || (known && strcasecmp(name, known) == 0))
            return json_object_set_new(ask->parameters, "signal", json_integer(number));
    }
    return error_set(&ask->err, EINVAL, "--signal takes a name such as INT or a number, not \"%s\"",
                     text);
}

static int kill_one(struct ask *ask, const char *id, bool signal)
{
    int r = ask_set(ask, "id", id);

    return r < 0 ? r : ask_call(ask, signal ? "Signal" : "Cancel");
}

/* Goes on after a call that is not there, as kill(1) does. */
static int kill_operands(struct ask *ask, bool signal)
{
    int status = 0;

    for (char **id = ask->operands; *id; id++) {
        int r = kill_one(ask, *id, signal);
        if (r < 0)
            status = ask_finish(ask, r);
        if (r < 0 && r != -ESRCH)
            break;
    }
    return status;
}

static int cancel_tenant(struct ask *ask, const char *tenant)
{
    int r = ask_set(ask, "tenant", tenant);

    if (r == 0)
        r = ask_call(ask, "Cancel");
    if (r == 0)
        printf("%lld canceled\n", json_integer_value(json_object_get(ask->reply, "canceled")));
    return r;
}

static int signal_tenant(struct ask *ask, const char *tenant)
{
    AUTO_ASK struct ask list = { .socket = ask->socket, .parameters = must(json_object()) };
    size_t count = 0;

    if (ask_set(&list, "tenant", tenant) < 0 || ask_call(&list, "List") < 0)
        return error_set(&ask->err, list.err.code, "%s", list.err.message);

    const json_t *calls = json_object_get(list.reply, "calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const char *id = NULL;
        const char *state = NULL;
        json_int_t owner = 0;

        if (json_unpack(json_array_get(calls, i), "{s:s,s:s,s:I}", "id", &id, "state", &state,
                        "callerUid", &owner) < 0 ||
            owner != ask_uid(ask) || !str_equal(state, "running"))
            continue;
        int r = kill_one(ask, id, true);
        if (r < 0 && r != -ESRCH) /* it may have ended since the list was made */
            return r;
        count += r == 0;
    }
    printf("%zu signaled\n", count);
    return 0;
}

int command_kill(int argc, char **argv)
{
    AUTO_ASK struct ask ask = { 0 };
    const char *tenant = NULL;
    const char *signal = NULL;
    const char *uid = NULL;
    const struct flag flags[] = {
        { "tenant", .value = &tenant },
        { "signal", .value = &signal },
        { "uid", .value = &uid },
        { 0 },
    };

    int r = ask_parse(&ask, argc, argv, flags, help, true);
    if (r == 0 && !tenant == !ask.operands[0])
        r = error_set(&ask.err, EINVAL,
                      "name either calls, by the ids that `tooljail ps` lists, "
                      "or a --tenant");
    if (r == 0 && signal)
        r = set_signal(&ask, signal);
    if (r == 0)
        r = ask_set_uid(&ask, uid);
    if (r != 0)
        return ask_finish(&ask, r);
    if (!tenant)
        return kill_operands(&ask, signal != NULL);
    return ask_finish(&ask, signal ? signal_tenant(&ask, tenant) : cancel_tenant(&ask, tenant));
}
