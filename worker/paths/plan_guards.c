/* The second part of a mount plan: protected and hidden paths. act_on lists every result of a
 * lookup that is understood. Any other refuses the call. */

#include "lib/base/layout.h"
#include "worker/paths/planner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WATCHED_PROTECTED_MAX 8192
#define WATCHED_HIDDEN_MAX 32768

/* One rule at one path, and where that led. */
struct guard {
    const struct rule *rule;
    const char *path;
    struct found at;
    struct strv links;
};

static bool is_writable(const struct mount_plan *plan, const char *path)
{
    const struct place *place = mount_plan_find(plan, path);

    return place && place->access == ACCESS_WRITE;
}

/* The spellings of one path come in a row, and get one warning. */
static void add_once(struct strv *list, const char *path)
{
    if (!list->count || !str_equal(list->items[list->count - 1], path))
        strv_add(list, path);
}

static void watch(struct mount_plan *plan, const struct rule *rule, const char *path)
{
    if (rule->kind == RULE_HIDE)
        planner_hide_from_rootfs(plan, rule, path);
    if (rule->kind == RULE_HIDE && mount_plan_find(plan, path))
        add_once(&plan->watched_hidden, path);
    if (rule->kind == RULE_PROTECT && is_writable(plan, path) &&
        ((rule->flags & RULE_FIRM) || !strv_contains(&plan->lifted, path)))
        add_once(&plan->watched_protected, path);
}

/* Takes rights away from every place at or below `path`. */
static void narrow_places(struct mount_plan *plan, const struct rule *rule, const char *path,
                          enum access access)
{
    for (struct place *place = plan->places; place < plan->places + plan->count; place++) {
        if (place->access < access && path_within(place->at.path, path)) {
            place->access = access;
            place->rule = rule;
        }
    }
}

/* Makes `path` read-only if it is writable. A grant at or below it lifts this unless `firm`. */
static int freeze(struct planner *s, const struct rule *rule, const char *path, bool firm)
{
    if (firm)
        narrow_places(s->plan, rule, path, ACCESS_READ);

    const struct place *around = mount_plan_find(s->plan, path);
    if (!around || around->access != ACCESS_WRITE || str_equal(around->at.path, path))
        return 0;
    if (rule->kind == RULE_PROTECT)
        watch(s->plan, rule, path);

    struct place place = {
        .access = ACCESS_READ, .rule = rule, .uid = around->uid, .gid = around->gid
    };
    return planner_add_place(s, place, path);
}

/* The first of `links` (pairs of path and target) that lies in one of `folders`, or NULL. */
static const char *first_link_within(const struct strv *links, const struct strv *folders)
{
    for (size_t i = 0; i < links->count; i += 2)
        if (path_within_any(links->items[i], folders))
            return links->items[i];
    return NULL;
}

static int protect(struct planner *s, const struct guard *guard)
{
    const char *path = guard->at.path, *link = first_link_within(&guard->links, &s->granted);
    int r = freeze(s, guard->rule, path, guard->rule->flags & RULE_FIRM);

    /* A link such as .git/hooks -> .. leads to a grant, and that stays writable. Only another write
     * grant is meant to lift the protection. */
    for (size_t i = 0; link && i < s->plan->count; i++) {
        const struct place *place = &s->plan->places[i];
        if (place->access == ACCESS_WRITE && path_within(place->at.path, path) &&
            (place->rule->kind != RULE_WRITE || path_within(link, place->at.path)))
            add_once(&s->plan->unfollowed, guard->path);
    }
    return r;
}

static int hide(struct planner *s, const struct guard *guard)
{
    struct mount_plan *plan = s->plan;
    const struct rule *rule = guard->rule;
    const char *path = guard->at.path, *link = first_link_within(&guard->links, &s->granted);
    bool holds_workspace = plan->workspace && path_within(plan->workspace, path);

    /* A link such as .ssh -> .. names no secret, and must not stop every later call. */
    if (holds_workspace && link && path_within(link, path)) {
        add_once(&plan->unfollowed, guard->path);
        return 0;
    }
    if (holds_workspace)
        return error_set(s->err, EINVAL, "%s: hiding %s would hide the workspace", rule->origin,
                         link ? guard->path : path);
    /* A link in a grant, such as .netrc -> /dev/null, hides grants but never the base view. */
    if (link && !mount_plan_find(plan, path)) {
        narrow_places(plan, rule, path, ACCESS_NONE);
        planner_hide_from_rootfs(plan, rule, path);
        return 0;
    }
    if (path_within(path, JAIL_SCRATCH))
        return error_set(s->err, EINVAL, "%s: the jail has its own %s, which cannot be hidden",
                         rule->origin, path);
    watch(plan, rule, path);
    return planner_add_place(s, (struct place){ .access = ACCESS_NONE, .rule = rule }, path);
}

static int act_on(struct planner *s, const struct guard *guard, int result)
{
    const struct rule *rule = guard->rule;
    const struct found *at = &guard->at;
    bool hides = rule->kind == RULE_HIDE, firm = rule->flags & RULE_FIRM;

    if (result == -ENOENT && !at->path) { /* the short lookup's */
        watch(s->plan, rule, guard->path);
        return 0;
    }
    if (!at->path)
        return planner_refuse(s, rule, guard->path, result);
    if (path_within(at->path, "/proc") && (hides || guard->links.count > 0 || result == -EPERM))
        return error_set(s->err, EINVAL,
                         "%s: %s leads into /proc, of which the jail has its own, so it cannot be "
                         "%s; name a path outside it, or remove the link",
                         rule->origin, guard->path, hides ? "hidden" : "protected");

    switch (-result) {
    case 0:
        return hides ? hide(s, guard) : protect(s, guard);
    case EACCES: /* the right to search may come back, so the whole folder is guarded */
        if (at->uid == geteuid() && !resolve_stays_inside(at)) /* a tool may have closed it */
            return error_set(s->err, EINVAL,
                             "%s: %s may go through a link in the closed folder %s, so it cannot "
                             "be guarded; run `chmod u+x` on that folder",
                             rule->origin, guard->path, at->path);
        return hides ? hide(s, guard) : freeze(s, rule, at->path, true);
    case ENOTDIR: /* a worktree's .git is a file that names the folder */
        if (hides && at->missing)
            watch(s->plan, rule, at->missing);
        return hides ? 0 : freeze(s, rule, at->path, firm);
    case ENOENT:
        if (at->missing)
            watch(s->plan, rule, at->missing);
        return 0;
    case ELOOP: /* it leads nowhere on the host either, and its links are frozen */
        return 0;
    case EXDEV: /* it leaves the ceiling's roots: see guard_path */
        return at->unseen ? 0 : planner_refuse(s, rule, guard->path, result);
    default:
        return planner_refuse(s, rule, guard->path, result);
    }
}

/* `guard->path` is the rule's own below `base_fd`. */
static int look_up(struct planner *s, struct guard *guard, int base_fd, bool in_grants)
{
    const struct walk_rules rules = {
        .fences = { { in_grants ? &s->granted : NULL, .closed = false },
                    { &s->roots, .closed = true } },
        .known_links = &s->known_links,
        .left = &s->passed,
        .follows_any = true, /* following a link can only guard more */
        .steps_left = &s->steps_left,
    };

    /* Most do not exist or have no link on the way, which one short lookup shows. */
    if (path_is_tidy(guard->path)) {
        int r = s->earlier && strv_contains(&s->earlier->absent, guard->path)
                    ? -ENOENT
                    : resolve_exact(base_fd, guard->rule->path, &guard->at);
        if (r == -ENOENT && mount_plan_is_at_top(s->plan, guard->path))
            strv_add(&s->plan->absent, guard->path);
        if (r == -ENOENT)
            return r;
        if (r == 0 && !S_ISLNK(guard->at.mode)) {
            free(guard->at.path);
            guard->at.path = must_strdup(guard->path);
            return 0;
        }
        found_done(&guard->at);
    }
    return resolve_within(s->root_fd, guard->path, &rules, &guard->at, &guard->links);
}

/* Returns 1 if a fence kept a part of the way unseen. */
static int guard_once(struct planner *s, struct guard guard, int base_fd, bool in_grants)
{
    int result = look_up(s, &guard, base_fd, in_grants), r = 0;

    if (guard.rule->kind == RULE_HIDE && guard.links.count > 0 && path_is_tidy(guard.path))
        add_once(&s->plan->linked_hidden, guard.path);
    for (size_t i = 0; i < guard.links.count && r == 0; i += 2)
        r = freeze(s, guard.rule, guard.links.items[i], false);
    if (r == 0)
        r = act_on(s, &guard, result);
    if (r == 0 && guard.at.unseen)
        r = 1;
    found_done(&guard.at);
    strv_done(&guard.links);
    return r;
}

/* A detour outside the grants is guarded both as it is written and as it really leads, so that the
 * guard does not show whether its folder exists. Outside the roots only the first is known. */
static int guard_path(struct planner *s, const struct rule *rule, int base_fd, const char *path)
{
    struct guard guard = { .rule = rule, .path = path, .at.fd = -1 };
    struct mount_plan *plan = s->plan;
    int r = guard_once(s, guard, base_fd, true);

    if (r == 1)
        r = guard_once(s, guard, base_fd, false);
    if (r == 1 && rule->kind == RULE_HIDE)
        return error_set(
            s->err, EINVAL,
            "%s: a link at or above %s leaves the folders that your ceiling allows, so "
            "it cannot be hidden; remove the link",
            rule->origin, path);
    if (r == 1)
        add_once(&plan->unfollowed, path);
    if (r >= 0 && (plan->watched_protected.count > WATCHED_PROTECTED_MAX ||
                   plan->watched_hidden.count > WATCHED_HIDDEN_MAX))
        return error_set(s->err, EINVAL, "the call has more than %d protected or %d hidden paths",
                         WATCHED_PROTECTED_MAX, WATCHED_HIDDEN_MAX);
    return MIN(r, 0);
}

static int apply_rule(struct planner *s, const struct rule *rule)
{
    int r = 0;

    if ((rule->flags & RULE_FOUND) &&
        strv_contains(rule->kind == RULE_HIDE ? &s->plan->watched_hidden
                                              : &s->plan->watched_protected,
                      rule->path))
        return 0;
    if (rule->path[0] == '/')
        return guard_path(s, rule, s->root_fd, rule->path);
    for (const struct grant *in = s->grants; in < s->grants + s->grant_count && r == 0; in++) {
        if (!grant_is_base(in))
            continue;
        AUTO_FREE char *path = must_printf("%s/%s", in->at.path, rule->path);
        r = guard_path(s, rule, in->at.fd, path);
    }
    return r;
}

int planner_add_guards(struct planner *s)
{
    bool writes = false;
    int r = 0;

    for (size_t i = 0; i < s->plan->count; i++)
        writes |= s->plan->places[i].access == ACCESS_WRITE;
    for (size_t i = 0; i < s->spec->rule_count && r == 0; i++) {
        const struct rule *rule = &s->spec->rules[i];
        if (rule->kind == RULE_HIDE || (rule->kind == RULE_PROTECT && writes))
            r = apply_rule(s, rule);
    }
    return r;
}
