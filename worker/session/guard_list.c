#include "worker/session/guard_list.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void add_guard(struct guard_list *list, const char *path, bool hides)
{
    if (list->count % 64 == 0)
        list->items = must(reallocarray(list->items, list->count + 64, sizeof(struct guard)));
    list->items[list->count++] = (struct guard){ .path = must_strdup(path), .hides = hides };
}

/* The plan names where such a link led, and the host may put the secret itself in its place. */
static void add_if_linked(struct guard_list *list, const struct mount_plan *plan, const char *path)
{
    AUTO_FOUND struct found at = { .fd = -1 };
    int r = path_is_tidy(path) && mount_plan_find(plan, path)
                ? resolve_exact(list->root_fd, path, &at)
                : -ENOENT;

    if (r == -ELOOP || (r == 0 && S_ISLNK(at.mode)))
        add_guard(list, path, true);
}

static void add_grant(struct strv *grants, int root_fd, const char *path)
{
    AUTO_FOUND struct found at = { .fd = -1 };

    if (path && !strv_contains(grants, path) && resolve_exact(root_fd, path, &at) == 0 &&
        S_ISDIR(at.mode))
        strv_add(grants, path);
}

/* The folders in which relative rules hold. One inside another grant may have no place of its own.
 */
static void list_grants(const struct jail *jail, int root_fd, struct strv *grants)
{
    const struct mount_plan *plan = &jail->plan;

    add_grant(grants, root_fd, plan->workspace);
    for (const struct place *place = plan->places; place < plan->places + plan->count; place++)
        if (!place->nested && place->rule->kind < RULE_PROTECT && place->rule->kind != RULE_HOME)
            add_grant(grants, root_fd, place->at.path);
    for (size_t i = 0; i < jail->spec.rule_count; i++)
        if (jail->spec.rules[i].kind < RULE_PROTECT && jail->spec.rules[i].kind != RULE_HOME)
            add_grant(grants, root_fd, jail->spec.rules[i].path);
}

void guard_list_make(struct guard_list *list, const struct jail *jail)
{
    const struct mount_plan *plan = &jail->plan;
    const struct jail_spec *spec = &jail->spec;
    const struct place *places_end = plan->places + plan->count;
    AUTO_STRV struct strv grants = { 0 };

    list_grants(jail, list->root_fd, &grants);
    STRV_FOREACH (path, &plan->watched_hidden)
        add_guard(list, *path, true);
    STRV_FOREACH (path, &plan->watched_protected)
        add_guard(list, *path, false);
    for (const struct place *place = plan->places; place < places_end; place++) {
        bool hides = place->access == ACCESS_NONE;
        if ((hides || (place->access == ACCESS_READ && place->nested)) &&
            !strv_contains(hides ? &plan->watched_hidden : &plan->watched_protected,
                           place->at.path))
            add_guard(list, place->at.path, hides);
    }
    for (const struct rule *rule = spec->rules; rule < spec->rules + spec->rule_count; rule++) {
        if (rule->kind == RULE_HIDE && rule->path[0] == '/')
            add_if_linked(list, plan, rule->path);
        if (rule->kind == RULE_HIDE && plan->moved_from &&
            path_within(rule->path, plan->moved_from)) {
            AUTO_FREE char *moved =
                must_printf("%s%s", plan->workspace, rule->path + strlen(plan->moved_from));
            add_if_linked(list, plan, moved);
        }
        STRV_FOREACH (folder, &grants) {
            AUTO_FREE char *path = must_printf("%s/%s", *folder, rule->path);
            if (rule->kind == RULE_HIDE && rule->path[0] != '/')
                add_if_linked(list, plan, path);
        }
    }
}
