/* Patterns for protected and hidden paths. Within a name, `*` stands for any characters, a leading
 * dot too. A name that is just `**` stands for any number of names, or for none. Every other
 * character stands for itself. A pattern and a path are both absolute or both relative. */
#pragma once

#include "lib/base/util.h"

bool wildcard_is_in(const char *path);

/* Both take time in proportion to the product of the two lengths at most. */
bool wildcard_matches(const char *pattern, const char *path);
bool wildcard_may_match_below(const char *pattern, const char *folder);
