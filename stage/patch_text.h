/* The parts of a patch in git's format. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/pack.h"

void patch_add(struct pack *patch, const char *format, ...) PRINTF(2);

/* Quoted as git does it, so that it is plain ASCII. The caller frees it. */
char *patch_quote(const char *prefix, const char *path);

/* Whether a terminal could take some of the bytes for an order. */
bool patch_has_controls(const struct pack *bytes);

/* A NULL side is one that does not exist. */
int patch_add_hunks(struct pack *patch, const struct pack *old, const struct pack *new,
                    struct error *err);
void patch_add_binary(struct pack *patch, const struct pack *old, const struct pack *new);
