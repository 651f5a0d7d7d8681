/* The first part of a mount plan: opens each grant, and holds it against the ceiling. */

#include "lib/base/layout.h"
#include "worker/paths/planner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Cuts `path` after its first part that is outside the roots, and says whether there was more. */
static bool cut_outside_roots(const struct planner *s, char *path)
{
    for (char *end = path; !path_within_any(path, &s->roots) && (end = strchr(end + 1, '/'));) {
        *end = '\0';
        if (!path_above_any(path, &s->roots))
            return true;
        *end = '/';
    }
    return false;
}

/* A refusal says where the way leaves the roots, and nothing of what lies beyond. */
static int check_roots(struct planner *s, const struct grant *grant, const char *path)
{
    const struct jail_spec *spec = s->spec;
    AUTO_FREE char *shown = NULL;

    if (spec->n.any_path || path_within_any(path, grant->writable ? &spec->write_roots : &s->roots))
        return 0;
    for (size_t i = 0; i <= grant->links.count; i += 2) {
        free(shown);
        shown = must_strdup(i < grant->links.count ? grant->links.items[i] : path);
        if (cut_outside_roots(s, shown))
            break;
    }
    return error_set(s->err, EPERM,
                     "%s: %s is outside the folders that your ceiling lets you %s: it leads to %s",
                     grant->rule->origin, grant->rule->path, grant->writable ? "write" : "read",
                     shown);
}

static int check_grant(struct planner *s, const struct grant *grant)
{
    static const char *const host_folders[] = { "/run", "/proc", "/sys", "/dev" };
    const struct jail_spec *spec = s->spec;
    const char *path = grant->at.path, *origin = grant->rule->origin;
    const char *workspace = s->plan->workspace;
    bool only_files = str_starts(path, "/dev/shm/") || str_starts(path, "/run/media/");
    bool needs_folder = grant->rule->kind == RULE_WORKSPACE || grant->rule->kind == RULE_HOME ||
                        (grant->rule->flags & (RULE_CACHE | RULE_ROOTFS));
    bool is_image = grant->rule->flags & RULE_ROOTFS; /* what it would expose is left out */

    if (check_roots(s, grant, path) < 0)
        return -EPERM;
    if ((grant->rule->flags & RULE_OUTSIDE_WORKSPACE) && workspace && path_within(path, workspace))
        return error_set(s->err, EPERM,
                         "%s: your ceiling does not allow a policy of your own to make its "
                         "workspace writable, as \"write\" would for %s",
                         origin, path);
    for (size_t i = 0; i < ARRAY_LEN(host_folders); i++)
        if ((path_within(host_folders[i], path) && !is_image) ||
            (path_within(path, host_folders[i]) && !only_files))
            return error_set(s->err, EPERM,
                             "%s: %s would expose the host's %s; name a narrower folder", origin,
                             path, host_folders[i]);
    if (path_within(path, JAIL_SCRATCH))
        return error_set(s->err, EPERM, "%s: %s is the jail's own", origin, JAIL_SCRATCH);
    if (path_within(spec->socket, path) && spec->socket[0] && !is_image)
        return error_set(s->err, EPERM, "%s: %s would expose the control socket %s", origin, path,
                         spec->socket);
    if (!S_ISDIR(grant->at.mode) && (needs_folder || !S_ISREG(grant->at.mode)))
        return error_set(s->err, EINVAL, "%s: %s is not a folder%s", origin, path,
                         needs_folder ? "" : " or a regular file");
    return 0;
}

/* An earlier call may have planted any link in a folder that calls write to, or can be granted.
 * Gives the place of the first such link among the grant's links, or their count. */
static size_t first_planted(const struct planner *s, const struct grant *grant)
{
    size_t i = 0;

    while (i < grant->links.count && !path_within_any(grant->links.items[i], &s->written) &&
           !path_within_any(grant->links.items[i], &s->roots))
        i += 2;
    return i;
}

static int refuse_link(struct planner *s, const struct grant *grant, const char *link)
{
    return error_set(s->err, EPERM,
                     "%s: %s goes through the link %s, which a tool could have planted, to %s; "
                     "name the real path if you trust it",
                     grant->rule->origin, grant->rule->path, link,
                     grant->at.unseen ? grant->at.unseen : grant->at.path);
}

static bool is_written(const struct grant *grant)
{
    return grant->result == 0 && grant->rule->kind != RULE_READ;
}

/* Where a planted link leads is no grant yet, and must not widen the fence. */
static bool is_reached_through_another(const struct planner *s, const struct grant *grant)
{
    for (size_t i = 0; i < grant->links.count; i += 2)
        for (const struct grant *other = s->grants; other < s->grants + s->grant_count; other++)
            if (is_written(other) && !str_equal(other->at.path, grant->at.path) &&
                path_within(grant->links.items[i], other->at.path))
                return true;
    return false;
}

/* Which links a tool could have planted is known only when all grants are. So this first look
 * follows every link and refuses nothing, and open_grant looks again where it has to. */
static void find_grants(struct planner *s)
{
    int64_t steps_left = s->steps_left;
    const struct walk_rules anywhere = { .steps_left = &steps_left };

    for (size_t i = 0; i < s->spec->rule_count; i++) {
        const struct rule *rule = &s->spec->rules[i];
        if (rule->kind >= RULE_PROTECT)
            continue;
        struct grant *grant = &s->grants[s->grant_count++];
        grant->rule = rule;
        grant->writable =
            rule->kind == RULE_WORKSPACE ? s->spec->n.workspace_writable : rule->kind != RULE_READ;
        grant->result =
            resolve_within(s->root_fd, rule->path, &anywhere, &grant->at, &grant->links);
    }
    for (const struct grant *grant = s->grants; grant < s->grants + s->grant_count; grant++)
        if (is_written(grant) && !is_reached_through_another(s, grant))
            strv_add(&s->written, grant->at.path);
    for (const struct grant *grant = s->grants; grant < s->grants + s->grant_count; grant++)
        for (size_t i = 0, end = first_planted(s, grant); i < end; i += 2)
            if (grant->result == 0 && !strv_contains(&s->known_links, grant->links.items[i]))
                strv_add(&s->known_links, grant->links.items[i]);
}

static int open_grant(struct planner *s, struct grant *grant)
{
    const struct walk_rules fenced = {
        .fences = { { &s->written, .closed = true }, { &s->roots, .closed = true } },
        .known_links = &s->known_links,
        .steps_left = &s->steps_left,
    };
    const struct rule *rule = grant->rule;
    struct found *at = &grant->at;

    if (first_planted(s, grant) < grant->links.count) {
        found_done(at);
        strv_done(&grant->links);
        grant->result = resolve_within(s->root_fd, rule->path, &fenced, at, &grant->links);
    }
    if (at->unseen)
        return refuse_link(s, grant, grant->links.items[first_planted(s, grant)]);
    grant->skipped = grant->result == -ENOENT && (rule->flags & RULE_OPTIONAL);
    if (grant->skipped)
        return 0;
    /* Outside the roots, what is missing gets the same answer as what is there. */
    const char *reached = at->missing ? at->missing : at->path;
    if (grant->result < 0 && reached && !path_above_any(reached, &s->roots) &&
        check_roots(s, grant, reached) < 0)
        return -EPERM;
    if (grant->result < 0)
        return planner_refuse(s, rule, rule->path, grant->result);

    if (rule->kind == RULE_WORKSPACE && !s->plan->workspace)
        s->plan->workspace = must_strdup(at->path);
    if (rule->kind == RULE_HOME && !s->plan->home)
        s->plan->home = must_strdup(at->path);
    strv_add(&s->granted, at->path);
    return check_grant(s, grant);
}

/* A link in a grant that calls write to may lead only to somewhere in that grant, and to no more
 * rights. Returns 1 if the grant was reached through such a link. */
static int check_links(struct planner *s, const struct grant *grant)
{
    int planted = 0;

    for (size_t i = 0; i < grant->links.count; i += 2) {
        const char *link = grant->links.items[i];
        for (const struct grant *around = s->grants; around < s->grants + s->grant_count;
             around++) {
            if (around->skipped || around->rule->kind == RULE_READ ||
                !path_within(link, around->at.path))
                continue;
            if (!path_within(grant->at.path, around->at.path) || grant->writable > around->writable)
                return refuse_link(s, grant, link);
            planted = 1;
        }
    }
    return planted;
}

static int place_grant(struct planner *s, const struct grant *grant)
{
    struct mount_plan *plan = s->plan;
    const struct identity *caller = &s->spec->caller;
    struct place *same = mount_plan_find(plan, grant->at.path);
    int planted = check_links(s, grant);

    /* The folder around a planted link is writable already, and the link must lift nothing. */
    if (planted < 0 || (planted && grant->writable))
        return MIN(planted, 0);
    if (grant->rule->flags & RULE_ROOTFS)
        return planner_open_rootfs(s, grant);
    /* What is moved loses the host's names, but HOME is one of them. */
    if (!planner_moves_workspace(s) || !path_within(grant->at.path, plan->workspace) ||
        grant->rule->kind == RULE_HOME)
        strv_add_all(&plan->links, &grant->links);
    if (same && str_equal(same->at.path, grant->at.path)) {
        if (grant->writable) {
            same->access = ACCESS_WRITE;
            same->rule = grant->rule;
        }
        return 0;
    }

    struct place place = { .access = grant->writable ? ACCESS_WRITE : ACCESS_READ,
                           .rule = grant->rule,
                           .uid = caller->acts_as_owner ? grant->at.uid : caller->uid,
                           .gid = caller->acts_as_owner ? grant->at.gid : caller->gid };
    int r = planner_add_place(s, place, grant->at.path);
    if (r == 0 && !found_equal(&plan->places[plan->count - 1].at, &grant->at))
        return error_set(s->err, EAGAIN, "%s changed while it was opened", grant->at.path);
    return r;
}

bool grant_is_base(const struct grant *grant)
{
    return !grant->skipped && grant->rule->kind != RULE_HOME &&
           !(grant->rule->flags & (RULE_FOUND | RULE_ROOTFS)) && S_ISDIR(grant->at.mode);
}

/* A link that a tool could have planted lifts nothing. */
static void list_grant(struct planner *s, const struct grant *grant)
{
    const char *path = grant->skipped ? grant->at.missing : grant->at.path;

    if (grant_is_base(grant) && !strv_contains(&s->plan->bases, path))
        strv_add(&s->plan->bases, path);
    if (path && grant->rule->kind == RULE_WRITE && first_planted(s, grant) == grant->links.count)
        strv_add(&s->plan->lifted, path);
}

int planner_add_grants(struct planner *s)
{
    int r = 0;

    find_grants(s);
    for (size_t i = 0; i < s->grant_count && r == 0; i++)
        r = open_grant(s, &s->grants[i]);
    for (size_t i = 0; i < s->grant_count && r == 0; i++)
        if (!s->grants[i].skipped)
            r = place_grant(s, &s->grants[i]);
    for (size_t i = 0; i < s->grant_count && r == 0; i++)
        list_grant(s, &s->grants[i]);
    return r;
}
