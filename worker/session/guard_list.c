#include "worker/session/guard_list.h"

#include <stdlib.h>

struct guard *guard_list_add(struct guard_list *list, const char *path, bool hides)
{
    if (list->count % 64 == 0)
        list->items = must(reallocarray(list->items, list->count + 64, sizeof(struct guard)));
    list->items[list->count] = (struct guard){ .path = must_strdup(path), .hides = hides };
    return &list->items[list->count++];
}

struct guard *guard_list_find(const struct guard_list *list, const char *path, bool hides)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].hides == hides && str_equal(list->items[i].path, path))
            return &list->items[i];
    return NULL;
}

void guard_list_make(struct guard_list *list, const struct mount_plan *plan)
{
    const struct place *places_end = plan->places + plan->count;

    STRV_FOREACH (path, &plan->watched_hidden)
        guard_list_add(list, *path, true);
    STRV_FOREACH (path, &plan->watched_protected)
        guard_list_add(list, *path, false);
    for (const struct place *place = plan->places; place < places_end; place++) {
        bool hides = place->access == ACCESS_NONE;
        if ((hides || (place->access == ACCESS_READ && place->nested)) &&
            !strv_contains(hides ? &plan->watched_hidden : &plan->watched_protected,
                           place->at.path))
            guard_list_add(list, place->at.path, hides);
    }
    /* The plan names where such a link led, and the host may put the secret itself in its place. */
    STRV_FOREACH (path, &plan->linked_hidden)
        if (mount_plan_find(plan, *path))
            guard_list_add(list, *path, true);
}
