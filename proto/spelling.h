/* Hints for misspelt keys, flags and names. libc only. */
#pragma once

#include "proto/util.h"

/* The candidate nearest to `word`, or NULL if none is near. */
const char *spelling_nearest(const char *word, const char *const *candidates, size_t count);
