/* What the four parts of a mount plan share: grants (plan_grants.c), then protected and hidden
 * paths (plan_guards.c), then overlays (plan_layers.c), then the order of the mounts
 * (mount_plan.c). */
#pragma once

#include "worker/paths/mount_plan.h"

/* A grant as it was resolved, before it becomes a place. */
struct grant {
    const struct rule *rule;
    int result;
    struct found at;
    struct strv links;
    bool writable, skipped;
};

struct planner {
    const struct jail_spec *spec;
    int root_fd;
    struct mount_plan *plan;
    struct error *err;
    const struct mount_plan *earlier; /* see mount_plan_remake */
    struct grant *grants;
    size_t grant_count;

    struct strv roots;       /* the ceiling's, for reading or writing */
    struct strv written;     /* the grants that calls write to, and a read-only workspace */
    struct strv granted;     /* all grants */
    struct strv known_links; /* that the grants were named through: every jail gets a copy */
    struct strv passed;      /* the folders that the way to a guarded path leaves by ".." */
    int64_t steps_left;
};

int planner_add_grants(struct planner *s);
int planner_add_guards(struct planner *s);
int planner_add_layers(struct planner *s);

/* plan_rootfs.c: with the grants, for each hidden path of the host's, and last of all. */
int planner_open_rootfs(struct planner *s, const struct grant *grant);
void planner_hide_from_rootfs(struct mount_plan *plan, const struct rule *rule, const char *path);
int planner_add_rootfs(struct planner *s);

bool grant_is_base(const struct grant *grant); /* relative rules hold in it */
bool planner_moves_workspace(const struct planner *s);

/* Adds a copy of `place` for `path`, which has no links. */
int planner_add_place(struct planner *s, struct place place, const char *path);

/* Refuses the call for a lookup of `path` that failed with `r`. */
int planner_refuse(struct planner *s, const struct rule *rule, const char *path, int r);
