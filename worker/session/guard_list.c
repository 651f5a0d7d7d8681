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

void guard_list_make(struct guard_list *list, const struct jail *jail)
{
    const struct mount_plan *plan = &jail->plan;
    const struct jail_spec *spec = &jail->spec;
    const struct place *places_end = plan->places + plan->count;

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
        for (const struct place *in = plan->places;
             rule->kind == RULE_HIDE && rule->path[0] != '/' && in < places_end; in++) {
            AUTO_FREE char *path = must_printf("%s/%s", in->at.path, rule->path);
            if (in->rule->kind < RULE_PROTECT && in->rule->kind != RULE_HOME &&
                (!in->nested || in->access != ACCESS_WRITE))
                add_if_linked(list, plan, path);
        }
    }
}
