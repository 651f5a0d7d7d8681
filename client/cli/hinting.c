#include "client/cli/hinting.h"

#include "client/base/outside.h"
#include "lib/hints/hints.h"

#include <stdlib.h>
#include <unistd.h>

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static char *copy_of(const json_t *object, const char *key)
{
    return text_of(object, key) ? must_strdup(text_of(object, key)) : NULL;
}

/* A grant that is named through a link is in the jail under both names. */
static void add_rule(struct layout *layout, const json_t *rule)
{
    const char *path = text_of(rule, "path");
    const char *kind =
        json_is_true(json_object_get(rule, "cache")) ? "write" : text_of(rule, "kind");
    bool is_firm = json_is_true(json_object_get(rule, "firm"));

    if (!path || !kind)
        return;
    layout_add_rule(layout, kind, path, is_firm);

    AUTO_FREE char *real = path[0] == '/' ? realpath(path, NULL) : NULL;
    if (real && !str_equal(real, path))
        layout_add_rule(layout, kind, real, is_firm);
}

static bool describe(void *data, struct layout *layout)
{
    const struct hinting *hinting = data;
    json_auto_t *plan = outside_ask_plan(hinting->link, hinting->request);
    const json_t *item = NULL;
    size_t i = 0;

    layout->policy = copy_of(plan, "policy");
    layout->cwd = copy_of(hinting->request, "cwd");
    layout->workspace_at = copy_of(hinting->request, "workspaceAt");
    layout->is_workspace_writable = json_is_true(json_object_get(plan, "workspaceWritable"));
    layout->is_staged = json_is_true(json_object_get(plan, "staged"));
    json_array_foreach (json_object_get(plan, "rules"), i, item)
        add_rule(layout, item);
    json_array_foreach (json_object_get(plan, "view"), i, item)
        if (json_is_string(item))
            strv_add(&layout->view, json_string_value(item));
    json_array_foreach (json_object_get(plan, "hosts"), i, item)
        if (text_of(item, "pattern"))
            strv_add(&layout->hosts, text_of(item, "pattern"));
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
