/* Turns a spec's rules into the mounts that will enforce them, by looking at the caller's files.
 *
 * Making a plan changes nothing and runs with the caller's credentials. The worker mounts its
 * result, takes it again to see whether a waiting jail is still right, and `tooljail why` explains
 * it. */
#pragma once

#include "proto/jail_spec.h"
#include "worker/paths/resolve.h"
#include "worker/paths/rootfs.h"

#define PLACES_MAX 1024

enum access { ACCESS_WRITE, ACCESS_READ, ACCESS_NONE };

struct place {
    struct found at; /* opened once; `at.path` has no links in it */
    enum access access;
    const struct rule *rule; /* the rule that decided */
    bool nested;             /* lies inside another place */
    uid_t uid;               /* who owns what the tool creates here */
    gid_t gid;
    size_t layer; /* from 1: the jail gets that layer's overlay here, not the host's folder */
    bool is_made; /* in the jail's home, which may lack the folder so far */
    size_t copy;  /* from 1: the jail gets that finding's private copy here */
};

/* A folder that is seen through an overlay: a staged workspace, or a cache. */
struct layer {
    struct found at;
    const struct rule *rule;
    uid_t uid;
    gid_t gid;
    struct strv hidden; /* relative to it; existing or not */
};

struct mount_plan {
    struct place *places; /* each after the places that contain it */
    size_t count;
    struct strv links; /* pairs of path and target: links that lead to grants from outside them */
    /* Guarded paths to look at again after the call, existing or not; without links. */
    struct strv watched_protected, watched_hidden;
    struct strv linked_hidden; /* hidden paths that have a link on their way, as they are named */
    struct strv unfollowed;    /* guarded paths whose links lead where no guard can be put */
    struct strv bases;         /* the granted folders in which relative rules hold */
    struct strv absent;        /* guarded names that the workspace's top folder lacks */
    struct strv lifted;        /* the write grants, existing or not: none of them is protected */
    struct layer *layers;      /* a stage's comes first */
    size_t layer_count;
    struct strv stage_guards; /* what a commit has to hold back: see enum stage_guard */
    char *workspace, *home;   /* without links; NULL if the spec has none */
    char *moved_from;         /* the workspace's path on the host, once it has another */
    struct rootfs rootfs;
};

/* `root_fd` is the caller's root folder. Fails with EPERM for a grant that is not allowed, EINVAL
 * for a path that cannot be opened or guarded, and EAGAIN for one that changed meanwhile.
 * mount_plan_done is needed in either case. */
int mount_plan_make(const struct jail_spec *spec, int root_fd, struct mount_plan *plan,
                    struct error *err);

/* The same again. It does not look for what `earlier` missed at the top of the workspace, which the
 * caller knows to be untouched. `earlier` may be NULL. */
int mount_plan_remake(const struct jail_spec *spec, int root_fd, const struct mount_plan *earlier,
                      struct mount_plan *plan, struct error *err);

/* The same with the grants alone, in no order. */
int mount_plan_grants(const struct jail_spec *spec, int root_fd, struct mount_plan *plan,
                      struct error *err);

/* Moves the workspace to `to`, the spec's workspace_at, with every place and watched path in it.
 * From then on the plan has the jail's paths, not the host's. If a grant around the workspace or a
 * home in it needs the old path, the plan gets both. Fails with EINVAL for a path that is taken. */
int mount_plan_move(struct mount_plan *plan, const char *to, struct error *err);

/* The innermost place that holds `path` (absolute, without links), or NULL. */
struct place *mount_plan_find(const struct mount_plan *plan, const char *path);

bool mount_plan_is_at_top(const struct mount_plan *plan, const char *path); /* of the workspace */

bool mount_plan_equal(const struct mount_plan *a, const struct mount_plan *b);
void mount_plan_done(struct mount_plan *plan);
