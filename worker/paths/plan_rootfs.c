/* The part of a mount plan that decides what is left out of an image. The image is opened and held
 * against the ceiling as a read grant, but gets no place: see rootfs.h. */

#include "worker/paths/planner.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

int planner_open_rootfs(struct planner *s, const struct grant *grant)
{
    const struct identity *caller = &s->spec->caller;
    struct rootfs *rootfs = &s->plan->rootfs;

    if (rootfs->rule)
        return error_set(s->err, EINVAL, "rootfs: a jail has one image at most");
    int r = rootfs_open(&grant->at, &rootfs->at);
    if (r < 0)
        return planner_refuse(s, grant->rule, grant->rule->path, r);
    if (faccessat(rootfs->at.fd, "oci-layout", F_OK, AT_EACCESS | AT_SYMLINK_NOFOLLOW) == 0)
        return error_set(s->err, EINVAL,
                         "rootfs: %s holds packed images; name what `umoci unpack` makes of one",
                         grant->rule->path);
    rootfs->rule = grant->rule;
    rootfs->acts_as_owner = caller->acts_as_owner;
    rootfs->uid = caller->acts_as_owner ? rootfs->at.uid : caller->uid;
    rootfs->gid = caller->acts_as_owner ? rootfs->at.gid : caller->gid;
    return 0;
}

void planner_hide_from_rootfs(struct mount_plan *plan, const struct rule *rule, const char *path)
{
    struct rootfs *rootfs = &plan->rootfs;
    const char *inner = rootfs_inner_path(rootfs, path);

    if (rootfs->rule && path_within(rootfs->at.path, path))
        rootfs->hidden_by = rule;
    else if (inner)
        strv_add(&rootfs->hidden, inner);
}

/* The host's name for it has often been found already. */
static void leave_out(struct rootfs *rootfs, const char *path)
{
    if (!strv_contains(&rootfs->hidden, path))
        strv_add(&rootfs->hidden, path);
}

/* Follows the image's links as the jail will. */
static int hide_inside(struct planner *s, const struct rule *rule, const char *folder,
                       const char *rest)
{
    const struct walk_rules rules = { .follows_any = true, .steps_left = &s->steps_left };
    struct rootfs *rootfs = &s->plan->rootfs;
    bool is_relative = rule->path[0] != '/';
    AUTO_FREE char *path = must_printf("%s%s%s", folder, is_relative ? "/" : "", rest);
    AUTO_FOUND struct found at = { .fd = -1 };
    AUTO_STRV struct strv links = { 0 };
    int r = resolve_exact(rootfs->at.fd, path, &at);

    found_done(&at);
    if (r != -ENOENT || !path_is_tidy(path)) /* most are missing */
        r = resolve_within(rootfs->at.fd, path, &rules, &at, &links);
    if (r == 0 || (r == -EACCES && at.path))
        leave_out(rootfs, at.path);
    else if (r == -ENOENT || r == -ENOTDIR) /* the host may make it later */
        leave_out(rootfs, at.missing ? at.missing : path);
    else if (r != -ELOOP)
        return planner_refuse(s, rule, path, r);
    return 0;
}

/* An absolute rule may name a file by the image's path or by the host's; a wildcard's match has the
 * host's. A relative one holds in its top folder, as in any grant, and in the caller's home if the
 * image has that. */
static int apply_hide_rules(struct planner *s)
{
    const struct jail_spec *spec = s->spec;
    const char *home = spec->caller_home && spec->caller_home[0]
                           ? rootfs_inner_path(&s->plan->rootfs, spec->caller_home)
                           : NULL;

    for (size_t i = 0; i < spec->rule_count; i++) {
        const struct rule *rule = &spec->rules[i];
        if (rule->kind != RULE_HIDE)
            continue;
        const char *inner = rootfs_inner_path(&s->plan->rootfs, rule->path);
        if ((!(rule->flags & RULE_FOUND) && hide_inside(s, rule, "", rule->path) < 0) ||
            (inner && hide_inside(s, rule, "", inner) < 0) ||
            (home && rule->path[0] != '/' && hide_inside(s, rule, home, rule->path) < 0))
            return -s->err->code;
    }
    return 0;
}

/* What the call can change is no part of the image, and shows only where it is granted. */
static void make_room_for_grants(struct planner *s)
{
    struct mount_plan *plan = s->plan;
    bool moves = planner_moves_workspace(s);
    bool leaves = moves && !(plan->home && path_within(plan->home, plan->workspace));

    for (size_t i = 0; i < plan->count; i++) {
        const struct place *place = &plan->places[i];
        const char *inner = rootfs_inner_path(&plan->rootfs, place->at.path);
        bool is_workspace = plan->workspace && str_equal(place->at.path, plan->workspace);
        if (inner && inner[0] && (place->access == ACCESS_WRITE || is_workspace))
            strv_add(&plan->rootfs.hidden, inner);
        if (!place->nested && place->access != ACCESS_NONE && !(is_workspace && leaves))
            strv_add(&plan->rootfs.taken, place->at.path);
    }
    if (moves)
        strv_add(&plan->rootfs.taken, s->spec->workspace_at);
    /* Only the folder is needed. If the image has that name, as it has /lib, it keeps it. */
    for (size_t i = 0; i < plan->links.count; i += 2) {
        const char *link = plan->links.items[i];
        if (strrchr(link, '/') > link && !mount_plan_find(plan, link))
            strv_take(&plan->rootfs.taken,
                      must_printf("%.*s/", (int)(strrchr(link, '/') - link), link));
    }
}

int planner_add_rootfs(struct planner *s)
{
    struct rootfs *rootfs = &s->plan->rootfs;

    if (!rootfs->rule)
        return 0;
    const struct place *around = mount_plan_find(s->plan, rootfs->at.path);
    if (rootfs->hidden_by)
        return error_set(s->err, EINVAL, "rootfs: %s is hidden (%s)", rootfs->at.path,
                         rootfs->hidden_by->origin);
    /* An image below a writable grant is protected, but no grant is protected from itself. */
    if (around && around->access == ACCESS_WRITE && !around->layer &&
        !path_within_any(rootfs->at.path, &s->plan->lifted))
        return error_set(s->err, EINVAL,
                         "rootfs: the call could change its image through the %s, %s; name another "
                         "folder for that",
                         rule_kind_names[around->rule->kind], around->at.path);
    for (const char *const *path = rootfs_own_paths; *path; path++)
        strv_add(&rootfs->taken, *path);
    strv_add(&rootfs->hidden, "/run"); /* it may be the host's */
    if (s->spec->socket[0] && rootfs_inner_path(rootfs, s->spec->socket))
        strv_add(&rootfs->hidden, rootfs_inner_path(rootfs, s->spec->socket));
    make_room_for_grants(s);
    return apply_hide_rules(s) < 0 ? -s->err->code : rootfs_list(rootfs, s->err);
}
