#include "lib/policy/pattern.h"

#include "lib/wildcard/wildcard.h"

#include <string.h>

#define PATTERN_MAX 256 /* bytes from the first star on */

static bool has_alternatives(const char *path)
{
    bool is_open = false, has_comma = false;

    for (; *path; path++) {
        if (*path == '}' && has_comma)
            return true;
        is_open |= *path == '{';
        has_comma |= is_open && *path == ',';
    }
    return false;
}

const char *pattern_problem(const char *path)
{
    if (!wildcard_is_in(path))
        return NULL;
    if (strlen(strchr(path, '*')) > PATTERN_MAX)
        return "a pattern has at most 256 bytes from its first * on";
    if (has_alternatives(path))
        return "a pattern cannot have {a,b}: give one pattern for each";
    for (const char *name = path; *name; name += strspn(name, "/")) {
        size_t length = strcspn(name, "/");
        if (length == 2 && str_starts(name, ".."))
            return "a pattern cannot have \"..\": write the folder's absolute path";
        if (length > 2 && memmem(name, length, "**", 2))
            return "** must be a whole name, as in **/*.pem; within a name, write one *";
        name += length;
    }
    return NULL;
}
