/* The places of a mount plan, and its last part: which of them become mounts, and in what order.
 */

#include "worker/paths/planner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Making a plan runs outside the call's limits, and a tool chooses where its links lead. */
#define STEPS_LEAST 1024
#define STEPS_A_RULE 16
#define STEPS_A_GRANT 64 /* the relative rules hold in each */

static struct place *innermost(const struct mount_plan *plan, const char *path,
                               const struct place *except)
{
    struct place *best = NULL;

    for (size_t i = 0; i < plan->count; i++) {
        struct place *place = &plan->places[i];
        if (place != except && path_within(path, place->at.path) &&
            (!best || strlen(place->at.path) > strlen(best->at.path)))
            best = place;
    }
    return best;
}

struct place *mount_plan_find(const struct mount_plan *plan, const char *path)
{
    return innermost(plan, path, NULL);
}

bool mount_plan_is_at_top(const struct mount_plan *plan, const char *path)
{
    return plan->workspace && str_starts(path, plan->workspace) &&
           strrchr(path, '/') == path + strlen(plan->workspace);
}

bool planner_moves_workspace(const struct planner *s)
{
    return s->plan->workspace && s->spec->workspace_at && s->spec->workspace_at[0];
}

int planner_refuse(struct planner *s, const struct rule *rule, const char *path, int r)
{
    bool hosts_fault = r == -EMFILE || r == -ENFILE || r == -ENOMEM || r == -EIO;

    if (r == -EAGAIN)
        return error_set(s->err, EAGAIN, "%s changed while it was opened", path);
    if (r == -E2BIG)
        return error_set(s->err, EINVAL,
                         "%s: the links at %s take too many steps to follow; remove them",
                         rule->origin, path);
    return error_set(s->err, hosts_fault ? -r : EINVAL, "%s: cannot open %s: %s", rule->origin,
                     path, strerrordesc_np(-r));
}

int planner_add_place(struct planner *s, struct place place, const char *path)
{
    struct mount_plan *plan = s->plan;

    if (plan->count == PLACES_MAX)
        return error_set(s->err, EINVAL, "the call needs more than %d mounts", PLACES_MAX);
    int r = resolve_exact(s->root_fd, path, &place.at);
    if (r < 0)
        return planner_refuse(s, place.rule, path, r == -ENOENT || r == -ELOOP ? -EAGAIN : r);
    plan->places = must(reallocarray(plan->places, plan->count + 1, sizeof(place)));
    plan->places[plan->count++] = place;
    return 0;
}

/* Outer before inner; for one path, hidden first. */
static int compare_places(const void *a, const void *b)
{
    const struct place *left = a, *right = b;
    int order = strcmp(left->at.path, right->at.path);

    return order ? order : (int)right->access - (int)left->access;
}

/* Drops what is hidden, and what changes nothing: a mount would only get in the way of renames. */
static void drop_needless(struct mount_plan *plan)
{
    size_t total = plan->count;

    if (total > 0)
        qsort(plan->places, total, sizeof(struct place), compare_places);
    plan->count = 0;
    for (size_t i = 0; i < total; i++) {
        struct place place = plan->places[i];
        const struct place *around = mount_plan_find(plan, place.at.path);
        place.nested = around != NULL;
        if (around && (around->access == ACCESS_NONE ||
                       (around->access == place.access && around->uid == place.uid)))
            found_done(&place.at);
        else
            plan->places[plan->count++] = place;
    }
}

/* A workspace that is to be moved needs a mount, even where a grant around it has its rights. */
static int place_workspace(struct planner *s)
{
    const char *path = s->plan->workspace;
    const struct place *around = path ? mount_plan_find(s->plan, path) : NULL;

    if (!planner_moves_workspace(s) || !around || str_equal(around->at.path, path))
        return 0;
    if (around->layer)
        return error_set(s->err, EINVAL,
                         "workspaceAt: the workspace is in the cache %s, so it cannot be moved; "
                         "name a narrower cache",
                         around->at.path);
    struct place place = *around;
    place.nested = true;
    return planner_add_place(s, place, path);
}

/* A link in place of such a folder would send the guarded path somewhere else. */
static int pin_passed(struct planner *s)
{
    STRV_FOREACH (path, &s->passed) {
        const struct place *around = mount_plan_find(s->plan, *path);
        if (!around || around->access != ACCESS_WRITE || around->layer ||
            str_equal(around->at.path, *path))
            continue;
        struct place pin = *around;
        pin.nested = true;
        if (planner_add_place(s, pin, *path) < 0)
            return -s->err->code;
    }
    return 0;
}

/* A mount point cannot be renamed, so the folders above a guarded path become mounts as well. */
static int pin_parents(struct planner *s)
{
    struct mount_plan *plan = s->plan;
    int r = 0;

    for (size_t i = 0, total = plan->count; i < total && r == 0; i++) {
        const struct place *inner = &plan->places[i];
        const struct place *around = innermost(plan, inner->at.path, inner);
        if (!around || around->access != ACCESS_WRITE || inner->is_made)
            continue;

        struct place pin = *around;
        size_t outer_length = strlen(around->at.path);
        AUTO_FREE char *path = must_strdup(inner->at.path);
        pin.nested = true;
        for (char *end; r == 0 && (end = strrchr(path, '/')) > path + outer_length;) {
            *end = '\0';
            r = planner_add_place(s, pin, path);
        }
    }
    if (plan->count > 0)
        qsort(plan->places, plan->count, sizeof(struct place), compare_places);
    return r;
}

static void planner_done(struct planner *s)
{
    for (size_t i = 0; i < s->grant_count; i++) {
        found_done(&s->grants[i].at);
        strv_done(&s->grants[i].links);
    }
    free(s->grants);
    strv_done(&s->roots);
    strv_done(&s->written);
    strv_done(&s->granted);
    strv_done(&s->known_links);
    strv_done(&s->passed);
}

static int begin(struct planner *s)
{
    const struct jail_spec *spec = s->spec;

    s->grants = must_calloc(spec->rule_count, sizeof(struct grant));
    s->steps_left = STEPS_LEAST + STEPS_A_RULE * (int64_t)spec->rule_count;
    for (size_t i = 0; i < spec->rule_count; i++)
        s->steps_left += spec->rules[i].kind < RULE_PROTECT ? STEPS_A_GRANT : 0;
    *s->plan = (struct mount_plan){ 0 };
    strv_add_all(&s->roots, &spec->read_roots);
    strv_add_all(&s->roots, &spec->write_roots);
    return planner_add_grants(s);
}

int mount_plan_grants(const struct jail_spec *spec, int root_fd, struct mount_plan *plan,
                      struct error *err)
{
    __attribute__((cleanup(planner_done))) struct planner s = { spec, root_fd, plan, .err = err };

    return begin(&s);
}

int mount_plan_make(const struct jail_spec *spec, int root_fd, struct mount_plan *plan,
                    struct error *err)
{
    return mount_plan_remake(spec, root_fd, NULL, plan, err);
}

int mount_plan_remake(const struct jail_spec *spec, int root_fd, const struct mount_plan *earlier,
                      struct mount_plan *plan, struct error *err)
{
    __attribute__((cleanup(planner_done))) struct planner s = { spec, root_fd, plan, err,
                                                                .earlier = earlier };

    if (begin(&s) < 0 || planner_add_guards(&s) < 0)
        return -err->code;
    drop_needless(plan);
    return planner_add_layers(&s) < 0 || place_workspace(&s) < 0 || pin_passed(&s) < 0 ||
                   pin_parents(&s) < 0
               ? -err->code
               : planner_add_rootfs(&s);
}

static bool text_equal(const char *a, const char *b)
{
    return a && b ? str_equal(a, b) : a == b;
}

bool mount_plan_equal(const struct mount_plan *a, const struct mount_plan *b)
{
    bool equal = a->count == b->count && strv_equal(&a->links, &b->links) &&
                 strv_equal(&a->watched_protected, &b->watched_protected) &&
                 strv_equal(&a->watched_hidden, &b->watched_hidden) &&
                 strv_equal(&a->unfollowed, &b->unfollowed) && strv_equal(&a->bases, &b->bases) &&
                 strv_equal(&a->lifted, &b->lifted) && text_equal(a->workspace, b->workspace) &&
                 text_equal(a->home, b->home) && rootfs_equal(&a->rootfs, &b->rootfs);

    for (size_t i = 0; equal && i < a->count; i++) {
        const struct place *left = &a->places[i], *right = &b->places[i];
        equal = found_equal(&left->at, &right->at) && left->access == right->access &&
                left->uid == right->uid && left->gid == right->gid;
    }
    return equal;
}

void mount_plan_done(struct mount_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        found_done(&plan->places[i].at);
    for (size_t i = 0; i < plan->layer_count; i++) {
        found_done(&plan->layers[i].at);
        strv_done(&plan->layers[i].hidden);
    }
    free(plan->places);
    free(plan->layers);
    strv_done(&plan->stage_guards);
    free(plan->workspace);
    free(plan->home);
    free(plan->moved_from);
    strv_done(&plan->bases);
    strv_done(&plan->lifted);
    strv_done(&plan->absent);
    strv_done(&plan->links);
    strv_done(&plan->watched_protected);
    strv_done(&plan->watched_hidden);
    strv_done(&plan->linked_hidden);
    strv_done(&plan->unfollowed);
    rootfs_done(&plan->rootfs);
    *plan = (struct mount_plan){ 0 };
}
