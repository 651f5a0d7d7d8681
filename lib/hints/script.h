/* What a command's own words say about its output. No shell is parsed, so each answer is a guess.
 */
#pragma once

#include "lib/base/util.h"

/* Whether the command runs nothing but programs that show files or text. `argv` may be NULL. */
bool script_only_shows(char *const *argv);

/* Whether one of those programs is the speaker, as in "cat: ...". */
bool script_viewer_complains(const char *line);

bool script_redirects_to(char *const *argv, const char *printed);

/* Whether the command may have changed its folder before it used the relative path `printed`. */
bool script_may_have_moved(char *const *argv, const char *printed);
