/* Opens a path without letting the kernel follow any link, and says which links were on the way. */
#pragma once

#include "proto/strv.h"

struct found {
    int fd;        /* O_PATH, or -1 */
    char *path;    /* absolute, without links, "." or ".." */
    char *missing; /* after ENOENT: what was looked for below `path`, absolute too */
    mode_t mode;
    uid_t uid;
    gid_t gid;
    uint64_t device, inode, mount_id;
};

/* Opens `path`, which has no links but perhaps its last part, below `root_fd`. */
int resolve_exact(int root_fd, const char *path, struct found *ret_found);

/* Follows links by reading them, and adds the path and the target of each to `links`. On failure
 * (a negative errno) `ret_found` is the last thing reached, if it has a path. */
int resolve(int root_fd, const char *path, struct found *ret_found, struct strv *links);

/* Absolute, with no empty, "." or ".." part. */
bool resolve_is_tidy(const char *path);

/* The same file, by the same path, through the same mount. */
bool found_equal(const struct found *a, const struct found *b);
void found_done(struct found *found);
