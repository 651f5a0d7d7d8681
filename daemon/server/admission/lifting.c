#include "daemon/server/admission/lifting.h"

#include "lib/wildcard/wildcard.h"

#include <string.h>

/* This runs in the server's loop, on a caller's paths. Grants that the steps do not reach have to
 * exist, like any other. */
#define STEPS_MAX (16 * 1000 * 1000)
#define STEPS_PER_COMPARISON 16

struct search {
    const struct jail_spec *spec;
    struct strv paths; /* of its rules, without empty and "." names */
    int64_t steps_left;
};

static char *tidy(const char *path)
{
    char *result = must_calloc(strlen(path) + 2, 1), *end = result;
    bool is_absolute = path[0] == '/';

    for (size_t length; *(path += strspn(path, "/")); path += length) {
        length = strcspn(path, "/");
        if (length > 1 || path[0] != '.')
            end = mempcpy(is_absolute || end > result ? stpcpy(end, "/") : end, path, length);
    }
    return result;
}

static bool afford(struct search *search, size_t steps)
{
    search->steps_left -= (int64_t)steps + STEPS_PER_COMPARISON;
    return search->steps_left >= 0;
}

static bool ends_in(const char *path, const char *names)
{
    size_t length = strlen(path), tail = strlen(names);

    return length > tail && path[length - tail - 1] == '/' &&
           str_equal(path + length - tail, names);
}

/* `path` is absolute, or relative to a grant. */
static bool is_protected(struct search *search, const char *path)
{
    size_t length = strlen(path);

    for (size_t i = 0; i < search->spec->rule_count && afford(search, 0); i++) {
        const struct rule *rule = &search->spec->rules[i];
        const char *guard = search->paths.items[i];
        if (rule->kind != RULE_PROTECT)
            continue;
        if (!afford(search,
                    wildcard_is_in(guard) ? strlen(guard) * length : strlen(guard) + length))
            return false;
        /* The rules for .git also hold in nested repositories. */
        if (str_starts(guard, ".git/") && ends_in(path, guard))
            return true;
        if ((guard[0] == '/') == (path[0] == '/') &&
            (wildcard_is_in(guard) ? wildcard_matches(guard, path) : str_equal(guard, path)))
            return true;
    }
    return false;
}

static bool lifts(struct search *search, const char *path)
{
    if (ends_in(path, ".git") || is_protected(search, path))
        return true;
    for (size_t i = 0; i < search->spec->rule_count && afford(search, 0); i++) {
        enum rule_kind kind = search->spec->rules[i].kind;
        if (kind != RULE_WORKSPACE && kind != RULE_WRITE)
            continue;
        const char *folder = search->paths.items[i];
        size_t length = strlen(folder);
        if (afford(search, length) && strncmp(path, folder, length) == 0 && path[length] == '/' &&
            is_protected(search, path + length + 1))
            return true;
    }
    return false;
}

void lifting_allow_missing(struct jail_spec *spec)
{
    struct search search = { .spec = spec, .steps_left = STEPS_MAX };

    for (size_t i = 0; i < spec->rule_count; i++) {
        struct rule *rule = &spec->rules[i];
        if (rule->kind != RULE_WRITE || (rule->flags & RULE_OPTIONAL))
            continue;
        while (search.paths.count < spec->rule_count)
            strv_take(&search.paths, tidy(spec->rules[search.paths.count].path));
        if (lifts(&search, search.paths.items[i]))
            rule->flags |= RULE_OPTIONAL;
    }
    strv_done(&search.paths);
}
