/* A caller's own policy on disk: one file, and the files that it extends. */
#pragma once

#include "lib/policy/policy.h"

/* In the order that policy_from_files takes. The names and texts are owned. */
struct own_files {
    struct policy_file items[POLICY_CHAIN_MAX];
    size_t count;
};

/* Follows "extends" from `path` until it names no file. `files` starts zeroed, and own_files_done
 * is always needed. */
int own_files_load(struct own_files *files, const char *path, struct error *err);
void own_files_done(struct own_files *files);
