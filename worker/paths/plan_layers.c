/* The third part of a mount plan: the folders that are seen through an overlay. Each becomes one
 * place. The guards below it become lists: the overlay leaves hidden paths out, and a commit holds
 * protected ones back. */

#include "lib/base/layout.h"
#include "worker/paths/planner.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* The rest of `path`, or NULL unless that lies strictly below `folder`. */
static const char *below(const char *path, const char *folder)
{
    return path_within(path, folder) && path[strlen(folder)] ? path + strlen(folder) + 1 : NULL;
}

static void add_guard(struct mount_plan *plan, enum stage_guard kind, const char *relative)
{
    if (relative)
        strv_take(&plan->stage_guards, must_printf("%c%s", kind, relative));
}

static void list_hidden(const struct mount_plan *plan, struct layer *layer)
{
    const char *relative;

    STRV_FOREACH (path, &plan->watched_hidden)
        if ((relative = below(*path, layer->at.path)))
            strv_add(&layer->hidden, relative);
    for (const struct place *place = plan->places; place < plan->places + plan->count; place++)
        if (place->access == ACCESS_NONE && (relative = below(place->at.path, layer->at.path)))
            strv_add(&layer->hidden, relative);
}

static void list_stage_guards(struct planner *s, const struct layer *layer)
{
    struct mount_plan *plan = s->plan;

    for (const struct rule *rule = s->spec->rules; rule < s->spec->rules + s->spec->rule_count;
         rule++)
        if (rule->kind >= RULE_PROTECT && rule->path[0] != '/')
            add_guard(plan, GUARD_ANYWHERE, rule->path);
        else if (rule->flags & RULE_FIRM) /* a wider rule may have left it no place of its own */
            add_guard(plan, GUARD_FIRM, below(rule->path, layer->at.path));
    STRV_FOREACH (path, &layer->hidden)
        add_guard(plan, GUARD_HIDDEN, *path);
    STRV_FOREACH (path, &plan->watched_protected)
        add_guard(plan, GUARD_PROTECTED, below(*path, layer->at.path));
    for (const struct place *place = plan->places; place < plan->places + plan->count; place++)
        if (place->access != ACCESS_WRITE)
            add_guard(plan, place->rule->flags & RULE_FIRM ? GUARD_FIRM : GUARD_PROTECTED,
                      below(place->at.path, layer->at.path));
}

static void drop_watches(struct strv *watched, const char *folder)
{
    struct strv kept = { 0 };

    STRV_FOREACH (path, watched)
        if (!path_within(*path, folder))
            strv_add(&kept, *path);
    strv_done(watched);
    *watched = kept;
}

static int refuse_overlap(struct planner *s, const struct rule *rule, const char *path,
                          const struct place *other)
{
    return error_set(s->err, EINVAL, "%s: %s overlaps %s, which is a stage or a cache already",
                     rule->origin, path, other->at.path);
}

/* Puts the newest layer at `path`, in place of all that the plan has there. */
static int cover(struct planner *s, const char *path, enum access access)
{
    struct mount_plan *plan = s->plan;
    const struct layer *layer = &plan->layers[plan->layer_count - 1];
    bool takes_writes = layer->rule->kind == RULE_WORKSPACE && access == ACCESS_WRITE;
    size_t kept = 0;

    for (const struct place *place = plan->places; place < plan->places + plan->count; place++) {
        bool is_inside = path_within(place->at.path, path);
        if (place->layer && (is_inside || path_within(path, place->at.path)))
            return refuse_overlap(s, layer->rule, path, place);
        if (is_inside && place->access == ACCESS_WRITE && !takes_writes)
            return error_set(s->err, EINVAL, "%s: %s cannot be written, since it is in the %s %s",
                             place->rule->origin, place->at.path,
                             layer->rule->kind == RULE_WORKSPACE ? "read-only stage of" : "cache",
                             path);
    }
    for (size_t i = 0; i < plan->count; i++)
        if (path_within(plan->places[i].at.path, path))
            found_done(&plan->places[i].at);
        else
            plan->places[kept++] = plan->places[i];
    plan->count = kept;
    drop_watches(&plan->watched_protected, path);

    bool is_made = !str_equal(path, layer->at.path);
    struct place place = { .access = access,
                           .rule = layer->rule,
                           .nested = is_made || mount_plan_find(plan, path),
                           .uid = layer->uid,
                           .gid = layer->gid,
                           .layer = plan->layer_count,
                           .is_made = is_made };
    if (planner_add_place(s, place, layer->at.path) < 0)
        return -s->err->code;
    free(plan->places[plan->count - 1].at.path);
    plan->places[plan->count - 1].at.path = must_strdup(path);
    return 0;
}

/* The caller frees it. */
static char *place_of_cache(const struct planner *s, const struct grant *grant)
{
    const char *home = s->spec->caller_home, *named = grant->rule->path, *rest = NULL;

    if (home && path_is_tidy(home) && !(path_is_tidy(named) && (rest = below(named, home))))
        rest = below(grant->at.path, home);
    return rest ? must_printf("%s/%s", s->plan->home ? s->plan->home : JAIL_HOME, rest)
                : must_strdup(grant->at.path);
}

/* Takes the grant's descriptor. */
static int add_layer(struct planner *s, struct grant *grant)
{
    struct mount_plan *plan = s->plan;
    const struct identity *caller = &s->spec->caller;
    const struct place *place = mount_plan_find(plan, grant->at.path);
    bool is_stage = grant->rule->kind == RULE_WORKSPACE;
    AUTO_FREE char *path = is_stage ? must_strdup(grant->at.path) : place_of_cache(s, grant);

    if (!place || place->access == ACCESS_NONE)
        return error_set(s->err, EINVAL, "%s: %s is hidden", grant->rule->origin, grant->at.path);
    if (!is_stage && place->layer && str_equal(place->at.path, path))
        return place->rule->kind == RULE_WORKSPACE
                   ? error_set(s->err, EINVAL, "cache: %s is the staged workspace", path)
                   : 0; /* named twice */
    /* The outer layer has taken this part's guards for its own. */
    if (place->layer)
        return refuse_overlap(s, grant->rule, grant->at.path, place);
    plan->layers = must(reallocarray(plan->layers, plan->layer_count + 1, sizeof(struct layer)));
    struct layer *layer = &plan->layers[plan->layer_count++];
    *layer = (struct layer){ .at = grant->at,
                             .rule = grant->rule,
                             .uid = caller->acts_as_owner ? grant->at.uid : caller->uid,
                             .gid = caller->acts_as_owner ? grant->at.gid : caller->gid };
    grant->at = (struct found){ .fd = -1 };
    list_hidden(plan, layer);
    if (is_stage)
        list_stage_guards(s, layer);
    return cover(s, path, is_stage ? place->access : ACCESS_WRITE);
}

int planner_add_layers(struct planner *s)
{
    int r = 0;

    for (struct grant *grant = s->grants; grant < s->grants + s->grant_count && r == 0; grant++) {
        bool is_stage = grant == s->grants && grant->rule->kind == RULE_WORKSPACE &&
                        s->spec->stage.verb != STAGE_NONE;
        if (!grant->skipped &&
            (is_stage || (grant->rule->kind == RULE_READ && (grant->rule->flags & RULE_CACHE))))
            r = add_layer(s, grant);
    }
    return r;
}
