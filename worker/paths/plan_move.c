/* Gives the workspace of a finished mount plan another path. No file is looked at: a place keeps
 * its descriptor, and only where it will be mounted changes. */

#include "lib/base/layout.h"
#include "worker/paths/planner.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

struct move {
    const char *from, *to;
    bool copies; /* the jail has the old path as well, so that needs its guards too */
};

static bool overlaps(const char *a, const char *b)
{
    return path_within(a, b) || path_within(b, a);
}

static int check_target(const struct mount_plan *plan, const struct move *move, struct error *err)
{
    static const char *const own[] = { "/proc", "/sys", "/dev", JAIL_SCRATCH };

    if (!path_is_tidy(move->to))
        return error_set(err, EINVAL, "workspaceAt: the workspace cannot be at %s", move->to);
    for (size_t i = 0; i < ARRAY_LEN(own); i++)
        if (overlaps(move->to, own[i]))
            return error_set(err, EINVAL, "workspaceAt: %s is the jail's own; name another path",
                             own[i]);
    for (const struct place *place = plan->places; place < plan->places + plan->count; place++)
        if ((move->copies || !path_within(place->at.path, move->from)) &&
            overlaps(move->to, place->at.path))
            return error_set(err, EINVAL, "workspaceAt: %s overlaps %s (%s); name another path",
                             move->to, place->at.path, place->rule->origin);
    for (size_t i = 0; i < plan->links.count; i += 2)
        if (overlaps(move->to, plan->links.items[i]))
            return error_set(err, EINVAL,
                             "workspaceAt: %s overlaps the link %s, which leads to a grant; name "
                             "another path",
                             move->to, plan->links.items[i]);
    return 0;
}

static void move_path(const struct move *move, char **path)
{
    AUTO_FREE char *old = *path;

    *path = must_printf("%s%s", move->to, old + strlen(move->from));
}

static void move_list(const struct move *move, struct strv *list)
{
    for (size_t i = 0, total = list->count; i < total; i++) {
        if (!path_within(list->items[i], move->from))
            continue;
        if (move->copies)
            strv_add(list, list->items[i]);
        move_path(move, &list->items[i]);
    }
}

static int copy_place(struct mount_plan *plan, size_t index, struct error *err)
{
    struct place copy = plan->places[index];

    if (plan->count == PLACES_MAX)
        return error_set(err, EINVAL, "the call needs more than %d mounts", PLACES_MAX);
    if ((copy.at.fd = fcntl(copy.at.fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return error_system(err, errno, "open %s again", copy.at.path);
    copy.at.path = must_strdup(copy.at.path);
    plan->places = must(reallocarray(plan->places, plan->count + 1, sizeof(copy)));
    plan->places[plan->count++] = copy;
    return 0;
}

/* The moved places keep their order and overlap no other, so each still follows those around it. */
int mount_plan_move(struct mount_plan *plan, const char *to, struct error *err)
{
    if (!to || !to[0] || (plan->workspace && str_equal(to, plan->workspace)))
        return 0;
    const struct place *top = plan->workspace ? mount_plan_find(plan, plan->workspace) : NULL;
    if (!top || !str_equal(top->at.path, plan->workspace))
        return error_set(err, EINVAL, "workspaceAt: the jail has no workspace");

    struct move move = { .from = plan->workspace,
                         .to = to,
                         .copies = top->nested ||
                                   (plan->home && path_within(plan->home, plan->workspace)) };
    if (check_target(plan, &move, err) < 0)
        return -err->code;
    for (size_t i = 0, total = plan->count; i < total; i++) {
        if (!path_within(plan->places[i].at.path, move.from))
            continue;
        if (move.copies && copy_place(plan, i, err) < 0)
            return -err->code;
        struct place *place = &plan->places[move.copies ? plan->count - 1 : i];
        place->nested = !str_equal(place->at.path, move.from);
        move_path(&move, &place->at.path);
    }
    move_list(&move, &plan->watched_protected);
    move_list(&move, &plan->watched_hidden);
    move_list(&move, &plan->linked_hidden);
    move_list(&move, &plan->bases);
    move_list(&move, &plan->lifted);
    plan->moved_from = plan->workspace;
    plan->workspace = must_strdup(to);
    return 0;
}
