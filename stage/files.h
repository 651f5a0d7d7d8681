/* Files below a folder, reached through no link and no mount. Each returns a negative errno on
 * failure. */
#pragma once

#include "lib/base/pack.h"

#include <fcntl.h>

int files_open(int root, const char *path, int flags); /* "" is `root` itself */

/* Opens the folder that holds `path`, and gives the last name in it. */
int files_open_parent(int root, const char *path, const char **ret_name);

/* A path that is missing, or has something else than a folder on its way, gets a mode of 0. */
int files_stat(int root, const char *path, struct stat *ret_status);

int files_list(int folder, struct strv *names); /* adds them, unsorted */

/* Adds a regular file's bytes, or a link's target. EFBIG for more than `most`. */
int files_read(int root, const char *path, size_t most, struct pack *bytes);
int files_replace(int folder, const char *name, const void *data, size_t size, bool syncs);

int files_remove(int folder, const char *name); /* any tree; what is missing is no error */
int files_empty(int folder);

char *files_join(const char *folder, const char *name); /* the caller frees it */
