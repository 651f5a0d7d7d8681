/* Picks the paths and the host out of a line in which a program reports an error. */
#pragma once

#include "lib/base/strv.h"

#define LINE_PATHS_MAX 4

struct line {
    const char *text;
    size_t phrase, phrase_end; /* where in it the error is named */
};

/* The likeliest comes first. */
void line_find_paths(const struct line *line, struct strv *paths);

/* HOST or HOST:PORT as --allow-host takes it, which the caller frees; or NULL. The jail's own
 * loopback gives NULL too, and sets `*ret_is_local`. */
char *line_find_host(const struct line *line, bool *ret_is_local);
