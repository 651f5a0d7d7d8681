/* The first and the last bytes of one output stream: all that hints look at. Zeroed means empty. */
#pragma once

#include "lib/base/util.h"

#define EXCERPT_HEAD (4 * KIB)
#define EXCERPT_TAIL (8 * KIB)
#define EXCERPT_MAX (EXCERPT_HEAD + EXCERPT_TAIL)

struct excerpt {
    char *bytes;
    size_t size;
    bool has_gap; /* between the head and the tail */
};

void excerpt_add(struct excerpt *excerpt, const void *bytes, size_t size);
void excerpt_done(struct excerpt *excerpt);

/* As a string without NULs, a terminal's colours, and the lines that the gap has cut. The caller
 * frees it. */
char *excerpt_text(const struct excerpt *excerpt);
