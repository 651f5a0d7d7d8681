#include "client/cli/selection.h"

#include "lib/text/spelling.h"
#include "lib/text/timestamp.h"

#include <errno.h>
#include <string.h>

static int set_time(struct ask *ask, const char *key, const char *text, uint64_t *ret_usec)
{
    int64_t age_usec = 0;

    if (!text)
        return 0;
    AUTO_FREE char *day = must_printf("%sT00:00:00Z", text);
    AUTO_FREE char *month = must_printf("%s-01T00:00:00Z", text);
    if (!timestamp_parse(text, ret_usec) && !timestamp_parse(day, ret_usec) &&
        !timestamp_parse(month, ret_usec)) {
        /* A bare number is more likely a year or a Unix time than an age in seconds. */
        if (!text[strspn(text, "0123456789")] ||
            unit_parse(UNIT_USEC, text, &age_usec, &ask->err) < 0)
            return error_set(&ask->err, EINVAL,
                             "--%s takes an age such as 2h, a month or day such as 2026-01 or "
                             "2026-01-31, or a time such as 2026-01-31T12:00:00Z, not \"%s\"",
                             key, text);
        uint64_t now = realtime_usec();
        *ret_usec = now - MIN(now, (uint64_t)age_usec);
    }
    return ask_set(ask, key, timestamp_format(*ret_usec).text);
}

static int add_label(struct ask *ask, const char *pair)
{
    const char *equals = strchrnul(pair, '=');
    AUTO_FREE char *key = must(strndup(pair, (size_t)(equals - pair)));
    json_t *labels = options_member(ask->parameters, "labels", json_object);

    if (!key[0] || !*equals)
        return error_set(&ask->err, EINVAL, "--label takes KEY=VALUE, not \"%s\"", pair);
    if (json_object_get(labels, key))
        return error_set(&ask->err, EINVAL,
                         "--label names \"%s\" twice, but a receipt must have every label given",
                         key);
    if (json_object_set_new(labels, key, json_string(equals + 1)) < 0)
        return error_set(&ask->err, EINVAL, "the label \"%s\" is not UTF-8", pair);
    return 0;
}

/* A misspelt one would select nothing, in silence. */
static int check_outcome(struct ask *ask, const char *outcome)
{
    static const char *const known[] = { "exited",     "signaled", "timeout",     "cpu_time",
                                         "memory",     "tasks",    "disk",        "syscall",
                                         "canceled",   "closed",   "exec_failed", "setup_failed",
                                         "interrupted" };

    for (size_t i = 0; i < ARRAY_LEN(known); i++)
        if (str_equal(outcome, known[i]))
            return 0;
    return spelling_refuse(&ask->err, "outcome", outcome, known, ARRAY_LEN(known));
}

int selection_apply(struct selection *selection, struct ask *ask)
{
    uint64_t until_usec = 0;

    if (set_time(ask, "since", selection->since, &selection->since_usec) < 0 ||
        set_time(ask, "until", selection->until, &until_usec) < 0 ||
        ask_set(ask, "tenant", selection->tenant) < 0 ||
        (selection->outcome && check_outcome(ask, selection->outcome) < 0) ||
        ask_set(ask, "outcome", selection->outcome) < 0)
        return -EINVAL;
    STRV_FOREACH (pair, &selection->labels)
        if (add_label(ask, *pair) < 0)
            return -EINVAL;
    return 0;
}

void selection_done(struct selection *selection)
{
    strv_done(&selection->labels);
}
