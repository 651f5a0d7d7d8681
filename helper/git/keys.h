/* The two allow lists of git's configuration keys. `value` may be NULL, as in a git_entry. */
#pragma once

#include "lib/base/util.h"

/* Whether a repository's own file may take this from a tool: it makes the host's git run no
 * program, and read or write no other file. */
bool git_key_is_harmless(const char *key, const char *value);

/* Whether a jail gets this from the caller's and the host's files. It is never a credential. */
bool git_key_comes_along(const char *key, const char *value);
