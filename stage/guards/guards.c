#include "stage/guards/guards.h"

#include "lib/base/pack.h"
#include "lib/wildcard/wildcard.h"
#include "proto/stage.h"

#include <stdlib.h>
#include <string.h>

#define GIT ".git"

bool relative_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);

    return length == 0 ||
           (strncmp(path, folder, length) == 0 && (!path[length] || path[length] == '/'));
}

char *guards_tidy(const char *path)
{
    AUTO_FREE char *copy = must_strdup(path);
    char *tidy = must_calloc(strlen(path) + 1, 1), *end = tidy;

    for (char *rest = copy, *name; (name = strtok_r(rest, "/", &rest));)
        if (!str_equal(name, "."))
            end = stpcpy(end == tidy ? end : stpcpy(end, "/"), name);
    return tidy;
}

void guards_parse(struct guards *guards, const char *info, size_t size)
{
    struct unpack from = { .at = info, .left = size };

    *guards = (struct guards){ 0 };
    unpack_string(&from); /* the format */
    unpack_string(&from); /* the workspace */
    while (from.left > 0 && !from.bad) {
        const char *guard = unpack_string(&from);
        struct strv *list = guard[0] == GUARD_ANYWHERE ? &guards->anywhere
                            : guard[0] == GUARD_FIRM   ? &guards->firm
                            : guard[0] == GUARD_HIDDEN ? &guards->hidden
                                                       : &guards->protected;
        AUTO_FREE char *path = guards_tidy(guard[0] ? guard + 1 : "");
        if (path[0])
            strv_add(list, path);
    }
}

void guards_done(struct guards *guards)
{
    strv_done(&guards->anywhere);
    strv_done(&guards->protected);
    strv_done(&guards->firm);
    strv_done(&guards->hidden);
}

static const char *next_part(const char *path)
{
    const char *slash = strchr(path, '/');

    return slash ? slash + 1 : NULL;
}

/* What is left of a pattern that starts in any folder. */
static const char *past_any_folders(const char *guard)
{
    while (str_starts(guard, "**/"))
        guard += strlen("**/");
    return guard;
}

static bool touches_path(const char *path, const char *guard, bool diverts)
{
    return path[0] == guard[0] &&
           (relative_within(path, guard) || (diverts && relative_within(guard, path)));
}

/* Every link is above a pattern that starts in any folder. But that pattern also holds wherever in
 * the workspace the link leads, so only a link in the place of one of its later names counts. */
static bool touches_pattern(const char *path, const char *pattern, bool diverts)
{
    AUTO_FREE char *and_below = must_calloc(strlen(pattern) + sizeof("/**"), 1);
    const char *rest = past_any_folders(pattern);

    stpcpy(stpcpy(and_below, pattern), "/**");
    if (wildcard_matches(and_below, path))
        return true;
    for (const char *at = path; diverts && at; at = rest == pattern ? NULL : next_part(at))
        if (wildcard_may_match_below(rest, at))
            return true;
    return false;
}

/* With `diverts`, a path above a guard counts too: what is there decides where the guard leads. */
static bool touches(const char *path, const char *guard, bool diverts)
{
    if (path[0] != guard[0] && guard[0] != '*')
        return false;
    return (wildcard_is_in(guard) ? touches_pattern : touches_path)(path, guard, diverts);
}

static bool touches_any(const char *path, const struct strv *list, bool diverts)
{
    STRV_FOREACH (guard, list)
        if (touches(path, *guard, diverts))
            return true;
    return false;
}

bool guards_hide(const struct guards *guards, const char *path)
{
    return touches_any(path, &guards->hidden, false);
}

static bool touches_firm(const struct guards *guards, const char *path, bool diverts)
{
    STRV_FOREACH (guard, &guards->firm)
        if (touches_path(path, *guard, diverts))
            return true;
    return false;
}

bool guards_are_firm(const struct guards *guards, const char *path)
{
    return touches_firm(guards, path, false);
}

static bool is_among_branches(const char *git)
{
    return relative_within(git, GIT "/refs/heads") || relative_within(git, GIT "/refs/tags") ||
           relative_within(git, GIT "/logs/refs/heads");
}

/* The rule for HEAD keeps a folder from becoming a repository, but git keeps files of that name all
 * over its own. There the rules for .git hold in every folder instead, which also covers submodules
 * and worktrees. Among the branches it is the other way round: one may be named `config`. */
static bool touches_below(const char *path, const char *guard, bool is_in_git, bool diverts)
{
    if (!is_in_git)
        return touches(path, guard, diverts);
    if (str_starts(guard, GIT "/") && (diverts || touches(path, guard + sizeof(GIT), false)))
        return true;
    return !str_equal(guard, "HEAD") && touches(path, guard, diverts);
}

/* A link diverts a guard, and so does a .git that is a file. */
bool guards_protect(const struct guards *guards, const char *path, mode_t old_mode, mode_t new_mode)
{
    bool diverts = S_ISLNK(old_mode) || S_ISLNK(new_mode) ||
                   (str_equal(basename(path), GIT) && (S_ISREG(old_mode) || S_ISREG(new_mode)));
    bool is_in_git = false;

    if (touches_any(path, &guards->protected, diverts) || touches_firm(guards, path, diverts) ||
        touches_any(path, &guards->hidden, diverts))
        return true;
    for (const char *at = path; at; at = next_part(at)) {
        STRV_FOREACH (guard, &guards->anywhere)
            if (touches_below(at, past_any_folders(*guard), is_in_git, diverts))
                return true;
        if (relative_within(at, GIT))
            is_in_git = !is_among_branches(at);
    }
    return false;
}
