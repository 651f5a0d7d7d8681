#include "stage/guards.h"

#include "proto/stage.h"
#include "stage/files.h"

#include <stdlib.h>
#include <string.h>

#define GIT ".git"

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

/* With `diverts`, a path above a guard counts too: what is there decides where the guard leads. */
static bool touches(const char *path, const char *guard, bool diverts)
{
    return path[0] == guard[0] &&
           (files_within(path, guard) || (diverts && files_within(guard, path)));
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

bool guards_are_firm(const struct guards *guards, const char *path)
{
    return touches_any(path, &guards->firm, false);
}

static const char *next_part(const char *path)
{
    const char *slash = strchr(path, '/');

    return slash ? slash + 1 : NULL;
}

/* Submodules and worktrees have git folders of their own, at any depth below these two. */
static bool touches_inner_git(const struct guards *guards, const char *git, bool diverts)
{
    if (!files_within(git, GIT "/modules") && !files_within(git, GIT "/worktrees"))
        return false;
    for (const char *at = next_part(git); at; at = next_part(at))
        STRV_FOREACH (guard, &guards->anywhere)
            if (str_starts(*guard, GIT "/") &&
                (diverts || touches(at, *guard + sizeof(GIT), false)))
                return true;
    return false;
}

/* A link diverts a guard, and so does a .git that is a file. Below a .git no rule starts anew, or
 * that for HEAD, which keeps a folder from becoming a repository, would hold every checkout back.
 */
bool guards_protect(const struct guards *guards, const char *path, mode_t old_mode, mode_t new_mode)
{
    bool diverts = S_ISLNK(old_mode) || S_ISLNK(new_mode) ||
                   (str_equal(basename(path), GIT) && (S_ISREG(old_mode) || S_ISREG(new_mode)));

    if (touches_any(path, &guards->protected, diverts) ||
        touches_any(path, &guards->firm, diverts) || touches_any(path, &guards->hidden, diverts))
        return true;
    for (const char *at = path; at; at = next_part(at)) {
        if (touches_any(at, &guards->anywhere, diverts))
            return true;
        if (files_within(at, GIT))
            return touches_inner_git(guards, at, diverts);
    }
    return false;
}

bool guards_is_in_git(const char *path)
{
    for (const char *at = path; at; at = next_part(at))
        if (strncasecmp(at, GIT, strlen(GIT)) == 0 && (!at[strlen(GIT)] || at[strlen(GIT)] == '/'))
            return true;
    return false;
}
