#include "client/shell/instructions.h"

#include "client/base/options.h"
#include "client/shell/reach.h"

#include <stdlib.h>
#include <unistd.h>

static const char *const names[] = { "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md" };

bool instructions_protect(json_t *request, const json_t *plan)
{
    const char *workspace = json_string_value(json_object_get(request, "workspace"));
    const char *base = json_string_value(json_object_get(plan, "policy"));
    json_auto_t *open = must(json_array());

    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (!reach_protects(plan, workspace, names[i]))
            json_array_append_new(open, json_string(names[i]));
    if (!json_array_size(open) || !reach_changes_workspace(plan) || access(".claude", F_OK) < 0)
        return false;

    json_t *files = options_member(request, "policyFiles", json_array);
    const char *extends =
        json_array_size(files) ? "./next.json" : base; /* any file's name will do */
    json_auto_t *policy = must(json_pack("{ss sO}", "extends", extends, "protect", open));
    AUTO_FREE char *text = must(json_dumps(policy, 0));
    AUTO_FREE char *name = must_printf("%s+claude-code", base);

    json_object_del(request, "policy");
    json_array_insert_new(files, 0, json_pack("{ss ss}", "name", name, "text", text));
    return true;
}
