#include "client/cli/why_layer.h"

#include "lib/base/layout.h"

#include <stdlib.h>
#include <string.h>

static const char *jail_home(const json_t *request)
{
    return json_object_get(request, "home") ? why_text(request, "home") : JAIL_HOME;
}

/* The caller's home without links, if the real path `cache` lies below it. */
static char *home_around(const json_t *request, const char *cache)
{
    AUTO_FREE char *home = realpath(why_text(request, "callerHome"), NULL);

    return home && path_within(cache, home) && !str_equal(cache, home) ? must_strdup(home) : NULL;
}

char *why_cache_on_host(const json_t *request, const char *path)
{
    const json_t *caches = json_object_get(request, "cache");

    for (size_t i = 0; path_within(path, jail_home(request)) && i < json_array_size(caches); i++) {
        AUTO_FREE char *cache = realpath(json_string_value(json_array_get(caches, i)), NULL);
        AUTO_FREE char *home = cache ? home_around(request, cache) : NULL;
        AUTO_FREE char *moved =
            home ? must_printf("%s%s", home, path + strlen(jail_home(request))) : NULL;
        if (moved && path_within(moved, cache))
            return must_strdup(moved);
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

        AUTO_FREE char *home = home_around(query->request, cache);
        if (home)
            answer->in_jail =
                must_printf("%s%s", jail_home(query->request), query->path + strlen(home));
        answer->layer = "cache";
        answer->reason = must_printf(
            "it is in a cache, so what is written there is thrown away%s",
            home ? "; that is in the jail's HOME, and at its own path it is read-only" : "");
        set_rule(answer, "cache", rule);
        return true;
    }
    return false;
}

/* The relative protect rule that `below`, a path in the workspace, matches in any folder. */
static const json_t *find_protection(const json_t *explained, const char *below)
{
    AUTO_FREE char *folder = must_printf("%s/", below);
    const json_t *rule = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(explained, "rules"), i, rule) {
        AUTO_FREE char *parts = must_printf("/%s/", why_text(rule, "path"));
        if (str_equal(why_text(rule, "kind"), "protect") && strstr(folder, parts))
            return rule;
    }
    return NULL;
}

static void answer_staged(const struct layer_query *query, struct answer *answer)
{
    const struct mount_plan *plan = query->plan;
    const char *below = query->path + strlen(plan->workspace);
    const json_t *protection = find_protection(query->explained, below);
    bool is_read_only = query->place->access == ACCESS_READ;

    answer->layer = "stage";
    answer->held = is_read_only || protection ||
                   path_within_any(query->path, &plan->watched_protected) ||
                   path_within_any(query->path, &plan->watched_hidden);
    answer->reason =
        must_printf("what is written goes to the stage %s%s", why_text(query->request, "stage"),
                    answer->held ? "; the path is protected, so a commit holds it back"
                                 : ", and reaches the host with a commit");
    if (protection && !is_read_only)
        set_rule(answer, "protect", protection);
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
        !json_is_true(json_object_get(query->explained, "workspaceWritable")) ||
        !path_within(query->path, workspace))
        return false;
    if (json_object_get(query->request, "stage")) {
        answer_staged(query, answer);
    } else {
        answer->layer = "discard";
        answer->reason = must_strdup("what is written goes to a stage that is thrown away");
    }
    return true;
}
