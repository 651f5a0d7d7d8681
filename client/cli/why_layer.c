#include "client/cli/why_layer.h"

#include "lib/base/layout.h"
#include "stage/guards/guards.h"

#include <stdlib.h>
#include <string.h>

static const char *jail_home(const json_t *request)
{
    return json_object_get(request, "home") ? why_text(request, "home") : JAIL_HOME;
}

/* Where the jail's HOME has the cache, if that lies below the caller's by its name or really. */
static char *place_in_home(const json_t *request, const char *named, const char *real)
{
    const char *home = why_text(request, "callerHome");
    const char *path = path_is_tidy(named) && path_within(named, home) ? named : real;

    if (!path_is_tidy(home) || !path_within(path, home) || str_equal(path, home))
        return NULL;
    return must_printf("%s%s", jail_home(request), path + strlen(home));
}

char *why_cache_on_host(const json_t *request, const char *path)
{
    const json_t *caches = json_object_get(request, "cache");

    for (size_t i = 0; i < json_array_size(caches); i++) {
        const char *named = json_string_value(json_array_get(caches, i));
        AUTO_FREE char *cache = realpath(named, NULL);
        AUTO_FREE char *moved = cache ? place_in_home(request, named, cache) : NULL;
        if (moved && path_within(path, moved))
            return must_printf("%s%s", cache, path + strlen(moved));
    }
    return NULL;
}

static void set_rule(struct answer *answer, const char *kind, const json_t *rule)
{
    answer_set_rule(answer, kind, why_text(rule, "path"), why_text(rule, "origin"));
}

static bool answer_cached(const struct layer_query *query, struct answer *answer)
{
    const json_t *rule = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(query->explained, "rules"), i, rule) {
        bool is_cache = json_is_true(json_object_get(rule, "cache"));
        AUTO_FREE char *cache = is_cache ? realpath(why_text(rule, "path"), NULL) : NULL;
        if (!cache || !path_within(query->path, cache))
            continue;

        AUTO_FREE char *moved = place_in_home(query->request, why_text(rule, "path"), cache);
        if (moved && query->place->access == ACCESS_WRITE) /* another grant reaches the host's */
            continue;
        if (moved)
            answer->in_jail = must_printf("%s%s", moved, query->path + strlen(cache));
        answer->layer = "cache";
        answer->reason = must_printf(
            "it is in a cache, so what is written there is thrown away%s",
            moved ? "; that is in the jail's HOME, and at its own path it is read-only" : "");
        set_rule(answer, "cache", rule);
        return true;
    }
    return false;
}

/* As in a commit. */
static bool rule_holds(const char *rule, const char *relative)
{
    struct guards guards = { 0 };

    if (rule[0] != '/')
        strv_take(&guards.anywhere, guards_tidy(rule));
    bool holds = guards_protect(&guards, relative, 0, 0);
    guards_done(&guards);
    return holds;
}

static const json_t *find_guard(const json_t *explained, const char *path, const char *workspace)
{
    AUTO_FREE char *below = guards_tidy(path + strlen(workspace));
    const json_t *rule = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(explained, "rules"), i, rule) {
        const char *kind = why_text(rule, "kind");
        if ((str_equal(kind, "protect") || str_equal(kind, "hide")) &&
            rule_holds(why_text(rule, "path"), below))
            return rule;
    }
    return NULL;
}

static void answer_staged(const struct layer_query *query, struct answer *answer)
{
    const struct mount_plan *plan = query->plan;
    const json_t *guard = find_guard(query->explained, query->path, plan->workspace);
    bool is_read_only = query->place->access == ACCESS_READ;

    answer->layer = "stage";
    answer->held = is_read_only || guard ||
                   path_within_any(query->path, &plan->watched_protected) ||
                   path_within_any(query->path, &plan->watched_hidden);
    answer->reason =
        must_printf("what is written goes to the stage %s%s", why_text(query->request, "stage"),
                    answer->held ? "; the path is protected, so a commit holds it back"
                                 : ", and reaches the host with a commit");
    if (guard && !is_read_only)
        set_rule(answer, why_text(guard, "kind"), guard);
    if (is_read_only && (query->place->rule->flags & RULE_FIRM))
        answer->change =
            must_printf("no commit can apply it: it is among %s", query->place->rule->origin);
    else if (answer->held)
        answer->change =
            must_printf("to apply it, name it with --allow to `tooljail stage commit %s`",
                        why_text(query->request, "stage"));
}

bool why_layer(const struct layer_query *query, struct answer *answer)
{
    const char *workspace = query->plan->workspace;

    if (answer_cached(query, answer))
        return true;
    if (!json_is_true(json_object_get(query->explained, "staged")) || !workspace ||
        !path_within(query->path, workspace) ||
        mount_plan_find(query->plan, workspace)->access != ACCESS_WRITE)
        return false;
    if (json_object_get(query->request, "stage")) {
        answer_staged(query, answer);
    } else {
        answer->layer = "discard";
        answer->reason = must_strdup("what is written goes to a stage that is thrown away");
    }
    return true;
}
