/* What a jail gets of an image, in place of the host's system folders.
 *
 * The image is never mounted whole. Its top folder is *split*: the jail gets a folder of its own,
 * with a copy of each link and a read-only mount for each other name. So is every folder on the way
 * to a path that is left out, because it is hidden or because the jail has something else there.
 * Nothing is made or mounted in the image itself, and what is left out cannot come back. */
#pragma once

#include "proto/jail_spec.h"
#include "worker/paths/resolve.h"

/* The jail keeps these of its own, whatever the image has. The list ends with NULL. */
extern const char *const rootfs_own_paths[];

struct rootfs_part {
    enum { PART_SPLIT, PART_LINK, PART_FOLDER, PART_FILE } kind;
    char *path;   /* in the image, and so in the jail */
    char *target; /* of a link */
    uint64_t inode;
};

struct rootfs {
    const struct rule *rule; /* NULL: the jail has no image */
    struct found at;         /* its top folder on the host */
    uid_t uid;               /* whose files the tool sees as its own */
    gid_t gid;
    bool acts_as_owner;           /* the caller can then open more than the tool */
    const struct rule *hidden_by; /* if all of it is */
    struct strv hidden;           /* these two have the image's paths */
    struct strv taken;            /* by the jail's own files, and by grants */
    struct rootfs_part *parts;    /* each after the folder that it is in */
    size_t count;
};

/* The top folder of the image in `named`, which is that or a bundle. Fails with a negative errno.
 */
int rootfs_open(const struct found *named, struct found *ret_top);

/* The image's name for the host's `path`, as a part of that string; NULL if it lies outside. */
const char *rootfs_inner_path(const struct rootfs *rootfs, const char *path);

/* The part that is or holds the image's `path`, or NULL. A split folder holds nothing. */
const struct rootfs_part *rootfs_find(const struct rootfs *rootfs, const char *path);

/* Fills `parts`, once the two lists are complete. */
int rootfs_list(struct rootfs *rootfs, struct error *err);

bool rootfs_equal(const struct rootfs *a, const struct rootfs *b);
void rootfs_done(struct rootfs *rootfs);
