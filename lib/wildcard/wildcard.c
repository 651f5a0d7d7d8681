#include "lib/wildcard/wildcard.h"

#include <string.h>

bool wildcard_is_in(const char *path)
{
    return strchr(path, '*') != NULL;
}

static bool ends_name(char c)
{
    return c == '/' || c == '\0';
}

/* After a mismatch, only the last star has to take more: what an earlier one could take, it can. */
static bool name_matches(const char *pattern, const char *name)
{
    const char *after_star = NULL, *taken = NULL;

    while (!ends_name(*name)) {
        if (*pattern == '*') {
            after_star = ++pattern;
            taken = name;
        } else if (*pattern == *name) {
            pattern++;
            name++;
        } else if (after_star) {
            pattern = after_star;
            name = ++taken;
        } else {
            return false;
        }
    }
    return ends_name(pattern[strspn(pattern, "*")]);
}

/* Skips empty and "." names. */
static const char *first_name(const char *at)
{
    while (at[0] == '/' || (at[0] == '.' && ends_name(at[1])))
        at++;
    return at;
}

static const char *next_name(const char *at)
{
    return first_name(strchrnul(at, '/'));
}

static bool is_any_names(const char *at)
{
    return str_starts(at, "**") && ends_name(at[2]);
}

/* The same as name_matches, with names for characters. */
static bool match(const char *pattern, const char *path, bool below)
{
    const char *after_star = NULL, *taken = NULL;

    for (pattern = first_name(pattern), path = first_name(path); *path;) {
        if (is_any_names(pattern)) {
            after_star = pattern = next_name(pattern);
            taken = path;
        } else if (*pattern && name_matches(pattern, path)) {
            pattern = next_name(pattern);
            path = next_name(path);
        } else if (after_star) {
            pattern = after_star;
            path = taken = next_name(taken);
        } else {
            return false;
        }
    }
    if (below)
        return *pattern || after_star;
    while (is_any_names(pattern))
        pattern = next_name(pattern);
    return !*pattern;
}

bool wildcard_matches(const char *pattern, const char *path)
{
    return match(pattern, path, false);
}

bool wildcard_may_match_below(const char *pattern, const char *folder)
{
    return match(pattern, folder, true);
}
