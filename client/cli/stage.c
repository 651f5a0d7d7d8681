/* tooljail stage */
#include "client/cli/stage.h"

#include "client/base/report.h"
#include "client/cli/commands.h"

#include <errno.h>
#include <unistd.h>

static const char help[] =
    "Usage: tooljail stage list\n"
    "       tooljail stage diff NAME [--patch]\n"
    "       tooljail stage commit NAME [--allow PATH]... [--overwrite PATH]...\n"
    "       tooljail stage discard|checkpoint NAME\n"
    "       tooljail stage rollback NAME NUMBER\n\n"
    "A stage holds what calls with --stage NAME have changed in their workspace. `commit` applies\n"
    "that, and `discard` removes the stage. `checkpoint` prints a number, and `rollback` drops "
    "what\n"
    "came after it; 0 is the empty stage.\n\n"
    "  --patch           diff: print a patch that `git apply` takes\n"
    "  --allow PATH      commit: apply protected paths at or below this one too\n"
    "  --overwrite PATH  commit: at or below this path, replace what the host has changed\n"
    "  --tenant NAME     the stage's tenant; list: only this tenant's\n"
    "  --uid UID         for root: the stage is this caller's; list: only this caller's\n"
    "  --json            one JSON object a line\n"
    "  --socket PATH     the supervisor's socket\n\n"
    "A PATH is relative to the stage's workspace, as `diff` prints it; . is all of it.\n\n"
    "Example:\n"
    "  tooljail run --stage fix -- npm update\n"
    "  good=$(tooljail stage checkpoint fix)\n"
    "  tooljail run --stage fix -- npm audit fix || tooljail stage rollback fix \"$good\"\n"
    "  tooljail stage diff fix\n"
    "  tooljail stage commit fix --allow .vscode/settings.json\n"
    "  tooljail stage discard fix\n\n"
    "Exit status of `commit`: 0 the stage is now empty; 1 protected paths were held back;\n"
    "2 a conflict, so nothing was applied; 125 refused.\n";

struct order {
    struct ask ask;
    struct strv allow, overwrite;
    bool json, patch;
};

static void order_done(struct order *order)
{
    ask_done(&order->ask);
    strv_done(&order->allow);
    strv_done(&order->overwrite);
}

static void print_table(const json_t *stages)
{
    int name_width = column_width(stages, "name", 4);
    int tenant_width = column_width(stages, "tenant", 6);

    printf("%-*s  %6s  %-*s  %8s  %8s  %11s  WORKSPACE\n", name_width, "NAME", "UID", tenant_width,
           "TENANT", "IDLE", "DISK", "CHECKPOINTS");
    for (size_t i = 0; i < json_array_size(stages); i++) {
        const json_t *stage = json_array_get(stages, i);
        bool is_sized = json_is_integer(json_object_get(stage, "diskBytes"));

        print_cell(stage, "name", name_width);
        printf("%6lld  ", json_integer_value(json_object_get(stage, "callerUid")));
        print_cell(stage, "tenant", tenant_width);
        printf("%8s  %8s  %11lld  ",
               json_is_true(json_object_get(stage, "inUse")) ? "in use"
                                                             : age_of(stage, "usedAt").text,
               is_sized ? report_figure(stage, "diskBytes", UNIT_BYTES).text : "-",
               json_integer_value(json_object_get(stage, "checkpoints")));
        print_cell(stage, "workspace", 0);
    }
}

static int list(struct order *order)
{
    struct ask *ask = &order->ask;
    json_auto_t *uid = json_incref(json_object_get(ask->parameters, "callerUid"));
    json_auto_t *shown = must(json_array());
    json_t *stage = NULL;
    size_t i = 0;

    if (geteuid() != 0 && ask_uid(ask) != geteuid())
        return error_set(&ask->err, EPERM, "only root may name another caller with --uid");
    json_object_del(ask->parameters, "callerUid");
    if (ask_call(ask, "ListStages") < 0)
        return -ask->err.code;
    json_array_foreach (json_object_get(ask->reply, "stages"), i, stage)
        if (!uid || json_equal(json_object_get(stage, "callerUid"), uid))
            json_array_append(shown, stage);
    if (!order->json)
        print_table(shown);
    for (i = 0; order->json && i < json_array_size(shown); i++)
        print_json_line(json_array_get(shown, i));
    return 0;
}

static int diff(struct order *order)
{
    return (order->patch ? stage_patch : stage_diff)(&order->ask, order->json);
}

static int commit(struct order *order)
{
    return stage_commit(&order->ask, &order->allow, &order->overwrite, order->json);
}

static int discard(struct order *order)
{
    return ask_call(&order->ask, "DiscardStage");
}

static int checkpoint(struct order *order)
{
    struct ask *ask = &order->ask;

    if (ask_call(ask, "CheckpointStage") < 0)
        return -ask->err.code;
    if (order->json)
        print_json_line(ask->reply);
    else
        printf("%lld\n", json_integer_value(json_object_get(ask->reply, "checkpoint")));
    return 0;
}

static int rollback(struct order *order)
{
    struct ask *ask = &order->ask;
    int64_t number = 0;

    if (unit_parse(UNIT_COUNT, ask->operands[1], &number, &ask->err) < 0)
        return error_set(&ask->err, EINVAL,
                         "give the number that `tooljail stage checkpoint` printed, not \"%s\"",
                         ask->operands[1]);
    json_object_set_new(ask->parameters, "checkpoint", json_integer(number));
    return ask_call(ask, "RollbackStage");
}

/* Each gives the exit status, or a failure. */
static const struct verb {
    const char *name;
    int (*act)(struct order *order);
    size_t operand_count;
} verbs[] = {
    { "list", list, 0 },
    { "diff", diff, 1 },
    { "commit", commit, 1 },
    { "discard", discard, 1 },
    { "checkpoint", checkpoint, 1 },
    { "rollback", rollback, 2 },
};

/* Returns 1 for --help. */
static int parse(const struct verb *verb, int argc, char **argv, struct order *order)
{
    static const char *const wanted[] = { "only options", "the name of one stage",
                                          "a stage's name and a checkpoint's number" };
    struct ask *ask = &order->ask;
    const char *tenant = NULL, *uid = NULL;
    struct flag flags[6] = { { "tenant", .value = &tenant },
                             { "uid", .value = &uid },
                             { "json", .set = &order->json } };
    size_t count = 0;

    if (verb->act == diff)
        flags[3] = (struct flag){ "patch", .set = &order->patch };
    if (verb->act == commit) {
        flags[3] = (struct flag){ "allow", .list = &order->allow };
        flags[4] = (struct flag){ "overwrite", .list = &order->overwrite };
    }

    int r = ask_parse(ask, argc, argv, flags, help, true);
    if (r != 0)
        return r;
    while (ask->operands[count])
        count++;
    if (count != verb->operand_count)
        return error_set(&ask->err, EINVAL, "`tooljail %s` takes %s", argv[0],
                         wanted[verb->operand_count]);
    if (ask_set(ask, "stage", ask->operands[0]) < 0 || ask_set(ask, "tenant", tenant) < 0)
        return -ask->err.code;
    return ask_set_uid(ask, uid);
}

static int carry_out(const struct verb *verb, int argc, char **argv)
{
    __attribute__((cleanup(order_done))) struct order order = { .ask.may_embed = true };
    int r = parse(verb, argc, argv, &order);

    if (r != 0)
        return ask_finish(&order.ask, r);
    r = verb->act(&order);
    return ask_finish(&order.ask, r) == 0 ? r : EXIT_REFUSED;
}

int command_stage(int argc, char **argv)
{
    const char *word = argc > 1 ? argv[1] : "";
    AUTO_FREE char *name = must_printf("stage %s", word);

    if (str_equal(word, "--help") || str_equal(word, "-h"))
        return fputs(help, stdout) < 0 ? EXIT_REFUSED : 0;
    argv[1] = name; /* for messages */
    for (size_t i = 0; i < ARRAY_LEN(verbs); i++)
        if (str_equal(word, verbs[i].name))
            return carry_out(&verbs[i], argc - 1, argv + 1);
    return complain(
        "`tooljail stage` is followed by list, diff, commit, discard, checkpoint or rollback");
}
