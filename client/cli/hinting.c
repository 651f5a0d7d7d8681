#include "client/cli/hinting.h"

#include "client/base/outside.h"
#include "lib/hints/hints.h"

#include <unistd.h>

static bool describe(void *data, struct layout *layout)
{
    const struct hinting *hinting = data;
    json_auto_t *plan = outside_ask_plan(hinting->link, hinting->request);

    layout_from_plan(layout, hinting->request, plan, outside_files().follow);
    return plan != NULL;
}

static char *explain_program(void *data, const char *name)
{
    const struct hinting *hinting = data;

    return outside_explain(hinting->link, hinting->request, name);
}

bool hinting_complete(struct hinting *hinting, json_t *receipt)
{
    const struct streams *streams = hinting->streams;
    const json_t *given = json_object_get(receipt, "hints");
    struct host_files host = outside_files();
    json_t *hints = hints_find(&(struct evidence){ .receipt = receipt,
                                                   .repository_gap = hinting->repository_gap,
                                                   .argv = hinting->argv,
                                                   .out = &streams->pumps[STDOUT_FILENO].excerpt,
                                                   .err = &streams->pumps[STDERR_FILENO].excerpt,
                                                   .is_mixed = streams->indexes[STDOUT_FILENO] ==
                                                               streams->indexes[STDERR_FILENO],
                                                   .describe = describe,
                                                   .host = &host,
                                                   .explain_program = explain_program,
                                                   .data = hinting });

    hints_add_checked(hints, given, &host, false);

    bool has_changed = !json_equal(hints, given);
    json_object_set_new(receipt, "hints", hints);
    return has_changed;
}
