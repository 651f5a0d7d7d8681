/* Looks at the caller's files, for a survey of its toolchains. */
#pragma once

#include "lib/base/strv.h"

#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Where a name leads. `real` is NULL if nowhere. */
struct way {
    char *real;
    mode_t mode;
    struct strv links; /* each link on the way, followed by its target */
};

#define AUTO_WAY __attribute__((cleanup(way_done)))
struct way way_find(const char *name);
void way_done(struct way *way);

bool is_program(const char *path);

/* Adds the existing paths that these parts of `folder` name. A part is a relative path, whose names
 * may have wildcards. */
void list_parts(const char *folder, const char *const *parts, struct strv *paths);

/* The text of a regular file of at most 4 MiB, or NULL. The caller frees it. */
char *read_small_file(const char *path);
