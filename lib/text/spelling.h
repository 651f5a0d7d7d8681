/* Hints for misspelt keys, flags and names. libc only. */
#pragma once

#include "lib/base/error.h"

/* The candidate nearest to `word`, or NULL if none is near. */
const char *spelling_nearest(const char *word, const char *const *candidates, size_t count);

/* Fails with EINVAL: `word` is an unknown `what`. Names the nearest candidate, or all of a few. */
int spelling_refuse(struct error *err, const char *what, const char *word,
                    const char *const *candidates, size_t count);
