/* What the rules hide. A survey's plan has the grants, but not yet the guards. */

#include "helper/survey/search.h"
#include "lib/wildcard/wildcard.h"

#include <stdlib.h>

static bool pattern_covers(const char *prefix, const char *pattern, const char *path)
{
    AUTO_FREE char *with_contents = must_printf("%s%s/**", prefix, pattern);

    return wildcard_matches(with_contents, path);
}

bool search_has_hidden_name(const struct search *search, const char *path)
{
    const struct jail_spec *spec = search->spec;

    for (const struct rule *rule = spec->rules; rule < spec->rules + spec->rule_count; rule++)
        if (rule->kind == RULE_HIDE &&
            pattern_covers(rule->path[0] == '/' ? "" : "/**/", rule->path, path))
            return true;
    return false;
}

/* A hidden link hides its target. */
static bool covers(struct search *search, const char *hidden, const char *path)
{
    struct stat status;

    search_afford(search, 1);
    AUTO_FREE char *real = stat_name(hidden, &status) == 0 ? search_follow(search, hidden) : NULL;
    return real && path_within(path, real);
}

static bool rule_covers(struct search *search, const struct rule *rule, const char *path)
{
    if (rule->path[0] == '/') {
        AUTO_FREE char *hidden = path_in_view(search->plan, rule->path);
        return covers(search, hidden, path);
    }
    STRV_FOREACH (base, &search->plan->bases) {
        AUTO_FREE char *hidden = path_join(*base, rule->path);
        if (path_within(path, *base) && covers(search, hidden, path))
            return true;
    }
    return false;
}

bool search_will_hide(struct search *search, const char *path)
{
    const struct jail_spec *spec = search->spec;
    const struct finding *found = search->findings->items, *patterns = search->patterns.items;
    AUTO_FREE char *on_host = path_outside(search->plan, path);

    for (size_t i = 0; i < search->findings->count; i++)
        if (found[i].kind == FOUND_HIDDEN && path_within(path, found[i].path))
            return true;
    for (size_t i = 0; i < search->patterns.count; i++)
        if (patterns[i].kind == FOUND_HIDE_PATTERN && pattern_covers("", patterns[i].path, on_host))
            return true;
    for (const struct rule *rule = spec->rules; rule < spec->rules + spec->rule_count; rule++)
        if (rule->kind == RULE_HIDE && rule_covers(search, rule, path))
            return true;
    return false;
}
