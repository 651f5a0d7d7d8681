#include "daemon/server/commands/hinting.h"

#include "lib/hints/hints.h"
#include "proto/command_spec.h"
#include "proto/varlink/varlink.h"

#include <string.h>

static char *copy_if_set(const char *text)
{
    return text && *text ? must_strdup(text) : NULL;
}

static bool describe(void *data, struct layout *layout)
{
    const struct command *command = data;
    const struct permit *permit =
        command->session ? command->session->permit : command->result.permit;
    const struct jail_spec *spec = &permit->spec;
    struct command_spec unpacked;
    struct error ignored;

    if (command->session && !spec->workspace_at) /* its rules were not saved */
        return false;
    if (command_spec_unpack(command->spec.data, command->spec.size, &unpacked, &ignored) == 0)
        layout->cwd = must_strdup(unpacked.cwd);
    command_spec_done(&unpacked);
    layout->policy = must_strdup(permit->policy->name);
    layout->workspace_at = copy_if_set(spec->workspace_at);
    layout->is_workspace_writable = spec->n.workspace_writable;
    layout->is_staged = spec->stage.verb != STAGE_NONE;
    for (const struct rule *rule = spec->rules; rule && rule < spec->rules + spec->rule_count;
         rule++)
        if (!(rule->flags & RULE_ROOTFS))
            layout_add_rule(layout,
                            rule_kind_names[rule->flags & RULE_CACHE ? RULE_WRITE : rule->kind],
                            rule->path, rule->flags & RULE_FIRM);
    layout->has_image = jail_spec_rootfs(spec) != NULL;
    strv_add_all(&layout->view, &command->result.permit->settings->view_paths);
    strv_add_all(&layout->hosts, &permit->hosts.values);
    return true;
}

static json_t *make_repository_gap(const struct exit_report *report)
{
    static const char *const kinds[] = {
        [GAP_SUBFOLDER] = "subfolder", [GAP_UNLINKED] = "unlinked", [GAP_CEILING] = "ceiling",
        [GAP_MOVED] = "moved",         [GAP_STAGED] = "staged",
    };

    if (report->repository_gap == GAP_NONE || report->repository_gap >= ARRAY_LEN(kinds))
        return NULL;
    AUTO_FREE char *path = must(strndup(report->repository, sizeof(report->repository)));
    return must(json_pack("{ss so}", "kind", kinds[report->repository_gap], "path",
                          varlink_printable(path)));
}

/* One byte more than the tail holds shows the excerpt that there is a gap. */
static void add_captured(struct excerpt *excerpt, const struct capture *capture)
{
    char bytes[EXCERPT_TAIL + 1];
    size_t size = capture_size(capture), head = MIN(size, EXCERPT_HEAD);
    size_t tail = MIN(size - head, sizeof(bytes));

    capture_copy(capture, 0, head, bytes);
    excerpt_add(excerpt, bytes, head);
    capture_copy(capture, size - tail, tail, bytes);
    excerpt_add(excerpt, bytes, tail);
}

void command_add_hints(struct command *command)
{
    const struct jail_facts *jail = &command->result.jail;
    const struct streams *streams = &command->streams;
    json_auto_t *gap = jail->has_report ? make_repository_gap(&jail->report) : NULL;
    struct command_spec unpacked;
    struct error ignored;

    command_spec_unpack(command->spec.data, command->spec.size, &unpacked, &ignored);
    add_captured(&command->out_excerpt, &streams->out.capture);
    add_captured(&command->err_excerpt, &streams->err.capture);
    json_t *hints = hints_find(&(struct evidence){
        .receipt = command->receipt,
        .repository_gap = gap,
        .ended_others = jail->has_report && jail->report.ended_others && !command->session,
        .argv = unpacked.argv.items,
        .out = &command->out_excerpt,
        .err = &command->err_excerpt,
        .is_mixed = streams->terminal && !streams->err.passed,
        .describe = describe,
        .data = command });

    command_spec_done(&unpacked);
    if (command->kept)
        kept_set_hints(command->kept, hints);
    json_object_set_new(command->receipt, "hints", hints);
    if (gap && (streams->out.passed || streams->err.passed || streams->terminal))
        json_object_set(command->receipt, "repositoryGap", gap);
}
