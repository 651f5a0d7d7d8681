/* Opens a path without letting the kernel follow any link, and says which links were on the way. */
#pragma once

#include "lib/base/strv.h"

struct found {
    int fd;        /* O_PATH, or -1 */
    char *path;    /* absolute, without links, "." or ".." */
    char *missing; /* after ENOENT, ENOTDIR or EACCES: what was looked for below `path`, absolute
                      too */
    char *unseen;  /* the first path that a fence kept the walk from looking at, or NULL */
    mode_t mode;
    uid_t uid;
    gid_t gid;
    uint64_t device, inode, mount_id;
};

/* A tool that plants a link must not learn what lies where it points. Once a walk has followed a
 * link in one of `folders`, the rest of the host is outside for it, but for the folders above
 * these, root's links to those, and /dev/null. A detour outside that comes back with ".." is
 * skipped unseen. */
struct fence {
    const struct strv *folders; /* NULL: no fence */
    bool closed;                /* any other way outside fails with EXDEV; otherwise it is taken */
};

#define FENCES_MAX 2

struct walk_rules {
    struct fence fences[FENCES_MAX];
    const struct strv *known_links; /* outside, but no secret: may be NULL */
    struct strv *left;              /* gets each folder that ".." leaves: may be NULL */
    bool follows_any;               /* also the links that fs.protected_symlinks would stop */
    int64_t *steps_left;            /* for what links make it look up; then E2BIG. May be NULL */
};

/* Opens `path`, which has no links but perhaps its last part, below `root_fd`. */
int resolve_exact(int root_fd, const char *path, struct found *ret_found);

/* Follows links by reading them, and adds the path and the target of each to `links`. On failure
 * `ret_found` is the last thing reached, if it has a path. Besides the errors of open():
 *
 *   ELOOP   more links than the kernel would follow
 *   EPERM   a link that is not followed: one of /proc, or a stranger's in a sticky folder
 *   EAGAIN  a folder became a link during the walk */
int resolve(int root_fd, const char *path, struct found *ret_found, struct strv *links);
int resolve_within(int root_fd, const char *path, const struct walk_rules *rules,
                   struct found *ret_found, struct strv *links);

/* After EACCES: whether the rest of the way has no link and stays in the caller's closed folder. It
 * looks with the right to search, which the worker has in reserve. A process without any capability
 * only explains a jail, and takes the answer to be yes. */
bool resolve_stays_inside(const struct found *closed);

/* The same file, by the same path, through the same mount. */
bool found_equal(const struct found *a, const struct found *b);
void found_done(struct found *found);
#define AUTO_FOUND __attribute__((cleanup(found_done)))

/* In a rootless worker's user namespace, all other users' files seem to have one owner. */
bool resolve_owner_is_unknown(uid_t uid);
