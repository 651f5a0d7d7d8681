#include "client/base/report.h"

#include "client/base/complain.h"
#include "lib/policy/limits.h"
#include "lib/text/text.h"

#include <signal.h>
#include <string.h>

#define EXIT_TIMEOUT 124
#define EXIT_SIGNAL(number) (128 + (number))

/* The outcomes that a limit causes. */
static const struct ending {
    const char *outcome, *what;
    enum limit limit;
    int status;
} endings[] = {
    { "memory", "memory limit", LIMIT_MEMORY, EXIT_SIGNAL(SIGKILL) },
    { "tasks", "limit on tasks", LIMIT_TASKS, EXIT_SIGNAL(SIGKILL) },
    { "disk", "disk limit", LIMIT_DISK, EXIT_SIGNAL(SIGKILL) },
    { "timeout", "timeout", LIMIT_TIMEOUT, EXIT_TIMEOUT },
    { "cpu_time", "CPU time limit", LIMIT_CPU_TIME, EXIT_TIMEOUT },
};

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

static int64_t number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static struct unit_text limit_of(const json_t *receipt, enum limit limit)
{
    return unit_format(limit_infos[limit].unit,
                       number_of(json_object_get(receipt, "limits"), limit_infos[limit].wire_name));
}

static const struct ending *find_ending(const char *outcome)
{
    for (size_t i = 0; i < ARRAY_LEN(endings); i++)
        if (str_equal(outcome, endings[i].outcome))
            return &endings[i];
    return NULL;
}

/* The last denial of this kind (and target, unless NULL), or NULL. */
static const json_t *find_denial(const json_t *receipt, const char *kind, const char *target)
{
    const json_t *denials = json_object_get(receipt, "denials");

    for (size_t i = json_array_size(denials); i-- > 0;) {
        const json_t *denial = json_array_get(denials, i);
        if (str_equal(text_of(denial, "kind"), kind) &&
            (!target || str_equal(text_of(denial, "target"), target)))
            return denial;
    }
    return NULL;
}

/* No flag raises a budget, so for one the receipt's own sentence is shown. */
static bool hit_budget(const json_t *receipt, const char *limit)
{
    return json_object_get(find_denial(receipt, "limit", limit), "budget") != NULL;
}

int report_exit_status(const json_t *receipt)
{
    const char *outcome = text_of(receipt, "outcome");
    const struct ending *ending = find_ending(outcome);
    int signal = (uint8_t)number_of(receipt, "signal");

    if (ending)
        return ending->status;
    if ((str_equal(outcome, "exited") || str_equal(outcome, "exec_failed")) &&
        json_is_integer(json_object_get(receipt, "exitCode")))
        return (int)number_of(receipt, "exitCode");
    if (str_equal(outcome, "signaled") || str_equal(outcome, "canceled"))
        return EXIT_SIGNAL(signal ? signal : SIGTERM);
    return str_equal(outcome, "syscall") ? EXIT_SIGNAL(SIGSYS) : EXIT_REFUSED;
}

bool report_has_outcome(const json_t *receipt, const char *outcome)
{
    return str_equal(text_of(receipt, "outcome"), outcome);
}

/* What follows the name of a flag that helps. */
static const char *flag_place(const json_t *receipt)
{
    return *text_of(receipt, "session") ? " (for the whole session, on `session open`)" : "";
}

static void report_full_disk(const json_t *receipt)
{
    const char *stage = text_of(json_object_get(receipt, "stage"), "name");
    struct unit_text size = limit_of(receipt, LIMIT_DISK);

    if (*stage)
        complain("the stage %s is full (%s), and its size is fixed when it is made; remove files, "
                 "roll back, or commit and discard it and start with a larger --disk",
                 stage, size.text);
    else
        complain("the call reached its disk limit (%s); raise it with --disk%s", size.text,
                 flag_place(receipt));
}

/* The tool ended by itself, but failed. */
static void report_likely_cause(const json_t *receipt)
{
    if (hit_budget(receipt, "tasks") || hit_budget(receipt, "disk"))
        complain("%s", text_of(receipt, "message"));
    else if (find_denial(receipt, "limit", "disk"))
        report_full_disk(receipt);
    else if (find_denial(receipt, "limit", "tasks"))
        complain("the call reached its limit on tasks (%s); raise it with --%s%s",
                 limit_of(receipt, LIMIT_TASKS).text, limit_infos[LIMIT_TASKS].flag,
                 flag_place(receipt));
}

static void report_outcome(const json_t *receipt)
{
    const char *outcome = text_of(receipt, "outcome");
    const json_t *syscall = find_denial(receipt, "syscall", NULL);
    const struct ending *ending = find_ending(outcome);

    if (ending && !hit_budget(receipt, outcome))
        complain("the call was ended by its %s (%s); raise it with --%s%s", ending->what,
                 limit_of(receipt, ending->limit).text, limit_infos[ending->limit].flag,
                 flag_place(receipt));
    else if (str_equal(outcome, "syscall") && syscall)
        complain("the call was ended for the system call %s, which the policy %s forbids; choose "
                 "another with --policy%s",
                 text_of(syscall, "target"), text_of(receipt, "policy"), flag_place(receipt));
    else if (!str_equal(outcome, "exited") && !str_equal(outcome, "signaled"))
        complain("%s", text_of(receipt, "message"));
    else if (report_exit_status(receipt) != 0)
        report_likely_cause(receipt);
}

/* A hint about a program that could not be executed says more than the message does. */
void report_ending(const json_t *receipt)
{
    const json_t *hints = json_object_get(receipt, "hints");

    if (json_array_size(hints) == 0 || !report_has_outcome(receipt, "exec_failed"))
        report_outcome(receipt);
    for (size_t i = 0; i < json_array_size(hints); i++)
        if (json_is_string(json_array_get(hints, i)))
            complain("%s", json_string_value(json_array_get(hints, i)));
    report_warnings(receipt);
}

void report_warnings(const json_t *receipt)
{
    const json_t *warnings = json_object_get(receipt, "warnings");

    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (json_is_string(json_array_get(warnings, i)))
            complain("warning: %s", json_string_value(json_array_get(warnings, i)));
}

static void print_row(FILE *stream, const char *label, const char *text)
{
    AUTO_FREE char *printable = text_printable(text);

    fprintf(stream, use_colour(stream) ? "\033[1m%-9s\033[0m%s\n" : "%-9s%s\n", label, printable);
}

struct unit_text report_figure(const json_t *object, const char *key, enum unit unit)
{
    if (!json_is_integer(json_object_get(object, key)))
        return (struct unit_text){ "n/a" };
    return unit_format(unit, number_of(object, key));
}

static void print_name(const json_t *receipt, const char *label, FILE *stream)
{
    AUTO_FREE char *name = must_printf("%s (tenant %s, policy %s)", text_of(receipt, "id"),
                                       text_of(receipt, "tenant"), text_of(receipt, "policy"));

    print_row(stream, label, name);
}

static void print_usage(const json_t *receipt, const json_t *usage, FILE *stream)
{
    AUTO_FREE char *time =
        must_printf("%s wall, %s CPU, %s queued", report_figure(usage, "wallUsec", UNIT_USEC).text,
                    report_figure(usage, "cpuUsec", UNIT_USEC).text,
                    report_figure(usage, "queueUsec", UNIT_USEC).text);
    AUTO_FREE char *peak = must_printf(
        "memory %s of %s, tasks %s of %s", report_figure(usage, "memoryPeakBytes", UNIT_BYTES).text,
        limit_of(receipt, LIMIT_MEMORY).text, report_figure(usage, "tasksPeak", UNIT_COUNT).text,
        limit_of(receipt, LIMIT_TASKS).text);
    AUTO_FREE char *disk =
        must_printf("%s read, %s written", report_figure(usage, "readBytes", UNIT_BYTES).text,
                    report_figure(usage, "writtenBytes", UNIT_BYTES).text);

    print_row(stream, "time", time);
    print_row(stream, "peak", peak);
    if (number_of(usage, "readBytes") > 0 || number_of(usage, "writtenBytes") > 0)
        print_row(stream, "disk", disk);
}

static void print_stage(const json_t *stage, FILE *stream)
{
    const char *name = text_of(stage, "name");
    AUTO_FREE char *counts = must_printf("%s added, %s modified, %s deleted, %s protected",
                                         report_figure(stage, "added", UNIT_COUNT).text,
                                         report_figure(stage, "modified", UNIT_COUNT).text,
                                         report_figure(stage, "deleted", UNIT_COUNT).text,
                                         report_figure(stage, "protected", UNIT_COUNT).text);
    AUTO_FREE char *row = *name
                              ? must_printf("%s; %s now pending in %s", counts,
                                            report_figure(stage, "pending", UNIT_COUNT).text, name)
                              : must_printf("%s; thrown away", counts);

    if (json_is_object(stage))
        print_row(stream, "stage", row);
}

static void print_guards(const json_t *receipt, FILE *stream)
{
    const json_t *enforced = json_object_get(receipt, "enforced");
    const json_t *item = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(receipt, "hosts"), i, item) {
        AUTO_FREE char *row = must_printf("%s: %s sent, %s received", text_of(item, "target"),
                                          report_figure(item, "sentBytes", UNIT_BYTES).text,
                                          report_figure(item, "receivedBytes", UNIT_BYTES).text);
        print_row(stream, "host", row);
    }
    json_array_foreach (json_object_get(receipt, "secrets"), i, item) {
        AUTO_FREE char *row = must_printf("%s: sent with %s request%s", text_of(item, "name"),
                                          report_figure(item, "uses", UNIT_COUNT).text,
                                          number_of(item, "uses") == 1 ? "" : "s");
        print_row(stream, "secret", row);
    }
    json_array_foreach (json_object_get(receipt, "denials"), i, item) {
        const char *family = text_of(item, "family"), *budget = text_of(item, "budget");
        AUTO_FREE char *row =
            must_printf("%s %s (%s)%s%s%s%s", text_of(item, "kind"), text_of(item, "target"),
                        report_figure(item, "count", UNIT_COUNT).text, family[0] ? ", family " : "",
                        family, budget[0] ? ", budget of the " : "", budget);
        print_row(stream, "denied", row);
    }
    if (number_of(enforced, "landlockAbi") > 0) {
        const char *disk = text_of(enforced, "disk");
        AUTO_FREE char *row =
            must_printf("Landlock ABI %d; memory: %s, tasks: %s, cpu: %s, identity: %s, disk: %s",
                        (int)number_of(enforced, "landlockAbi"), text_of(enforced, "memory"),
                        text_of(enforced, "tasks"), text_of(enforced, "cpu"),
                        text_of(enforced, "identity"), *disk ? disk : "none");
        print_row(stream, "enforced", row);
    }
}

void report_stats(const json_t *receipt, FILE *stream)
{
    AUTO_FREE char *outcome =
        must_printf("%s, status %d", text_of(receipt, "outcome"), report_exit_status(receipt));

    print_name(receipt, "call", stream);
    print_row(stream, "outcome", outcome);
    print_usage(receipt, json_object_get(receipt, "usage"), stream);
    print_stage(json_object_get(receipt, "stage"), stream);
    print_guards(receipt, stream);
}

void report_bill(const json_t *receipt, const json_t *total, FILE *stream)
{
    print_name(receipt, "session", stream);
    print_row(stream, "outcome", text_of(receipt, "outcome"));
    print_usage(receipt, total, stream);
    print_guards(receipt, stream);
}
