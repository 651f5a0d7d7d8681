/* The patterns that a policy or a request may give; lib/wildcard says what they match. */
#pragma once

/* Why `path` is refused as a pattern. NULL if it is fine, or has no wildcard. */
const char *pattern_problem(const char *path);
