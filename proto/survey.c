#include "proto/survey.h"

#include "proto/layout.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define PLACES_MAX 1024
#define WATCHED_MAX 8192

/* A grant as it was resolved, before it becomes a place. */
struct grant {
    const struct rule *rule;
    struct found at;
    struct strv links;
    bool writable;
};

struct surveyor {
    const struct plan *plan;
    int root_fd;
    struct survey *survey;
    struct error *err;
    struct grant *grants;
    size_t grant_count;
};

static struct place *innermost(const struct survey *survey, const char *path,
                               const struct place *except)
{
    struct place *best = NULL;

    for (size_t i = 0; i < survey->count; i++) {
        struct place *place = &survey->places[i];
        if (place != except && path_within(path, place->at.path) &&
            (!best || strlen(place->at.path) > strlen(best->at.path)))
            best = place;
    }
    return best;
}

const struct place *survey_find(const struct survey *survey, const char *path)
{
    return innermost(survey, path, NULL);
}

static struct place *writable_at(const struct survey *survey, const char *path)
{
    struct place *place = innermost(survey, path, NULL);

    return place && place->access == ACCESS_WRITE ? place : NULL;
}

/* Adds a copy of `place` for `path`, which has no links. */
static int add_place(struct surveyor *s, struct place place, const char *path)
{
    struct survey *survey = s->survey;

    if (survey->count == PLACES_MAX)
        return error_set(s->err, EINVAL, "the call needs more than %d mounts", PLACES_MAX);
    int r = resolve_exact(s->root_fd, path, &place.at);
    if (r < 0)
        return error_system(s->err, -r, "open %s", path);
    survey->places = must(reallocarray(survey->places, survey->count + 1, sizeof(place)));
    survey->places[survey->count++] = place;
    return 0;
}

static bool within_any(const char *path, const struct strv *roots)
{
    STRV_FOREACH (root, roots)
        if (path_within(path, *root))
            return true;
    return false;
}

static int check_grant(struct surveyor *s, const struct grant *grant)
{
    static const char *const host_folders[] = { "/run", "/proc", "/sys", "/dev" };
    const struct plan *plan = s->plan;
    const char *path = grant->at.path, *origin = grant->rule->origin;
    bool only_files = str_starts(path, "/dev/shm/") || str_starts(path, "/run/media/");
    bool needs_folder = grant->rule->kind == RULE_WORKSPACE || grant->rule->kind == RULE_HOME;

    if (!plan->n.any_path && !within_any(path, &plan->write_roots) &&
        (grant->writable || !within_any(path, &plan->read_roots)))
        return error_set(s->err, EPERM,
                         "%s: %s is outside the folders that your ceiling lets you %s", origin,
                         path, grant->writable ? "write" : "read");
    for (size_t i = 0; i < ARRAY_LEN(host_folders); i++)
        if (path_within(host_folders[i], path) ||
            (path_within(path, host_folders[i]) && !only_files))
            return error_set(s->err, EPERM,
                             "%s: %s would expose the host's %s; name a narrower folder", origin,
                             path, host_folders[i]);
    if (path_within(path, JAIL_SCRATCH))
        return error_set(s->err, EPERM, "%s: %s is the jail's own", origin, JAIL_SCRATCH);
    if (path_within(plan->socket, path) && plan->socket[0])
        return error_set(s->err, EPERM, "%s: %s would expose the control socket %s", origin, path,
                         plan->socket);
    if (!S_ISDIR(grant->at.mode) && (needs_folder || !S_ISREG(grant->at.mode)))
        return error_set(s->err, EINVAL, "%s: %s is not a folder%s", origin, path,
                         needs_folder ? "" : " or a regular file");
    return 0;
}

static int open_grant(struct surveyor *s, const struct rule *rule)
{
    struct grant *grant = &s->grants[s->grant_count++];

    grant->rule = rule;
    grant->writable =
        rule->kind == RULE_WORKSPACE ? s->plan->n.workspace_writable : rule->kind != RULE_READ;
    int r = resolve(s->root_fd, rule->path, &grant->at, &grant->links);
    if (r == -ENOENT && rule->optional) {
        found_done(&grant->at);
        strv_done(&grant->links);
        s->grant_count--;
        return 0;
    }
    if (r < 0) {
        bool callers_fault = r != -EMFILE && r != -ENFILE && r != -ENOMEM && r != -EIO;
        return error_set(s->err, callers_fault ? EINVAL : -r, "%s: cannot open %s: %s",
                         rule->origin, rule->path, strerrordesc_np(-r));
    }
    if (rule->kind == RULE_WORKSPACE && !s->survey->workspace)
        s->survey->workspace = must_strdup(grant->at.path);
    if (rule->kind == RULE_HOME && !s->survey->home)
        s->survey->home = must_strdup(grant->at.path);
    return check_grant(s, grant);
}

/* An earlier call may have planted any link in a folder that calls write to, the workspace of a
 * read-only call included. Returns 1 if the grant was reached through such a link and is harmless.
 */
static int check_links(struct surveyor *s, const struct grant *grant)
{
    int planted = 0;

    for (size_t i = 0; i < grant->links.count; i += 2) {
        const char *link = grant->links.items[i];
        for (const struct grant *around = s->grants; around < s->grants + s->grant_count;
             around++) {
            if (around->rule->kind == RULE_READ || !path_within(link, around->at.path))
                continue;
            if (!path_within(grant->at.path, around->at.path) || grant->writable > around->writable)
                return error_set(
                    s->err, EPERM,
                    "%s: %s goes through the link %s, which a tool could have planted; "
                    "name the real path if you trust it",
                    grant->rule->origin, grant->rule->path, link);
            planted = 1;
        }
    }
    return planted;
}

static int place_grant(struct surveyor *s, const struct grant *grant)
{
    struct survey *survey = s->survey;
    const struct plan_numbers *n = &s->plan->n;
    struct place *same = innermost(survey, grant->at.path, NULL);
    int planted = check_links(s, grant);

    /* The folder around a planted link is writable already, and the link must lift nothing. */
    if (planted < 0 || (planted && grant->writable))
        return MIN(planted, 0);
    strv_add_all(&survey->links, &grant->links);
    if (same && str_equal(same->at.path, grant->at.path)) {
        if (grant->writable) {
            same->access = ACCESS_WRITE;
            same->rule = grant->rule;
        }
        return 0;
    }

    struct place place = { .access = grant->writable ? ACCESS_WRITE : ACCESS_READ,
                           .rule = grant->rule,
                           .uid = n->caller_uid == 0 ? grant->at.uid : n->caller_uid,
                           .gid = n->caller_uid == 0 ? grant->at.gid : n->caller_gid };
    int r = add_place(s, place, grant->at.path);
    if (r == 0 && !found_equal(&survey->places[survey->count - 1].at, &grant->at))
        return error_set(s->err, EAGAIN, "%s changed while it was opened", grant->at.path);
    return r;
}

/* The spellings of one path come in a row, and get one warning. */
static void watch(struct survey *survey, const char *path)
{
    struct strv *watched = &survey->watched;

    if (!watched->count || !str_equal(watched->items[watched->count - 1], path))
        strv_add(watched, path);
}

/* Makes `path` read-only if it is writable. A grant of that very path lifts this unless `firm`. */
static int freeze(struct surveyor *s, const struct rule *rule, const char *path, bool firm)
{
    struct place *around = writable_at(s->survey, path);

    if (!around)
        return 0;
    if (str_equal(around->at.path, path)) {
        if (firm)
            around->access = ACCESS_READ;
        return 0;
    }
    if (rule->kind == RULE_PROTECT)
        watch(s->survey, path);
    return add_place(
        s,
        (struct place){
            .access = ACCESS_READ, .rule = rule, .uid = around->uid, .gid = around->gid },
        path);
}

static int hide(struct surveyor *s, const struct rule *rule, const char *path,
                const struct strv *links)
{
    struct survey *survey = s->survey;
    bool holds_workspace = survey->workspace && path_within(survey->workspace, path);

    /* A link in a grant (.netrc -> /dev/null, or a planted one) hides only what else was granted.
     */
    for (size_t i = 0; i < links->count; i += 2)
        if (survey_find(survey, links->items[i]) && (holds_workspace || !survey_find(survey, path)))
            return 0;
    if (holds_workspace)
        return error_set(s->err, EINVAL, "%s: hiding %s would hide the workspace", rule->origin,
                         path);
    if (path_within(path, "/proc") || path_within(path, JAIL_SCRATCH))
        return error_set(s->err, EINVAL, "%s: the jail has its own %s, which cannot be hidden",
                         rule->origin, path);
    if (writable_at(survey, path))
        watch(survey, path);
    return add_place(s, (struct place){ .access = ACCESS_NONE, .rule = rule }, path);
}

/* Applies a protect or hide rule to `path`, which is the rule's own below `base_fd`. */
static int guard(struct surveyor *s, const struct rule *rule, int base_fd, const char *path)
{
    AUTO_STRV struct strv links = { 0 };
    struct found at = { .fd = -1 };
    int r = 0;

    /* Most do not exist or have no link on the way, which one short lookup shows. */
    int found = strstr(rule->path, "..") ? -EAGAIN : resolve_exact(base_fd, rule->path, &at);

    if (found == 0 && !S_ISLNK(at.mode) && resolve_is_tidy(path)) {
        free(at.path);
        at.path = must_strdup(path);
    } else if (found != -ENOENT) {
        found_done(&at);
        found = resolve(s->root_fd, path, &at, &links);
    }
    for (size_t i = 0; i < links.count && r == 0; i += 2)
        r = freeze(s, rule, links.items[i], false);

    if (r < 0 || found == -ELOOP || found == -EPERM || found == -ENAMETOOLONG)
        ; /* the links that lead nowhere are frozen */
    else if (found == 0 && rule->kind == RULE_HIDE)
        r = hide(s, rule, at.path, &links);
    else if (found == 0 ||
             found == -ENOTDIR) /* a worktree's .git is a file that names the folder */
        r = rule->kind == RULE_PROTECT ? freeze(s, rule, at.path, false) : 0;
    else if (found == -EACCES && at.path && rule->kind == RULE_HIDE) /* the right may come back */
        r = survey_find(s->survey, at.path) ? hide(s, rule, at.path, &links) : 0;
    else if (found == -EACCES && at.path)
        r = freeze(s, rule, at.path, true);
    else if (found != -ENOENT)
        r = error_system(s->err, -found, "%s: open %s", rule->origin, path);
    else if (writable_at(s->survey, at.missing ? at.missing : path))
        watch(s->survey, at.missing ? at.missing : path);
    found_done(&at);
    if (r == 0 && s->survey->watched.count > WATCHED_MAX)
        return error_set(s->err, EINVAL, "the call has more than %d protected paths", WATCHED_MAX);
    return r;
}

static int apply_guard(struct surveyor *s, const struct rule *rule)
{
    int r = 0;

    if (rule->path[0] == '/')
        return guard(s, rule, s->root_fd, rule->path);
    for (const struct grant *in = s->grants; in < s->grants + s->grant_count && r == 0; in++) {
        if (in->rule->kind == RULE_HOME || !S_ISDIR(in->at.mode) ||
            (rule->kind == RULE_PROTECT && !writable_at(s->survey, in->at.path)))
            continue;
        AUTO_FREE char *path = must_printf("%s/%s", in->at.path, rule->path);
        r = guard(s, rule, in->at.fd, path);
    }
    return r;
}

/* Outer before inner; for one path, hidden first. */
static int compare_places(const void *a, const void *b)
{
    const struct place *left = a, *right = b;
    int order = strcmp(left->at.path, right->at.path);

    return order ? order : (int)right->access - (int)left->access;
}

/* Drops what is hidden, and what changes nothing: a mount would only get in the way of renames. */
static void drop_needless(struct survey *survey)
{
    size_t total = survey->count;

    if (total > 0)
        qsort(survey->places, total, sizeof(struct place), compare_places);
    survey->count = 0;
    for (size_t i = 0; i < total; i++) {
        struct place place = survey->places[i];
        const struct place *around = survey_find(survey, place.at.path);
        place.nested = around != NULL;
        if (around && (around->access == ACCESS_NONE ||
                       (around->access == place.access && around->uid == place.uid)))
            found_done(&place.at);
        else
            survey->places[survey->count++] = place;
    }
}

/* A mount point cannot be renamed, so the folders above a guarded path become mounts as well. */
static int pin_parents(struct surveyor *s)
{
    struct survey *survey = s->survey;
    int r = 0;

    for (size_t i = 0, total = survey->count; i < total && r == 0; i++) {
        const struct place *inner = &survey->places[i];
        const struct place *around = innermost(survey, inner->at.path, inner);
        if (!around || around->access != ACCESS_WRITE)
            continue;

        struct place pin = *around;
        size_t outer_length = strlen(around->at.path);
        AUTO_FREE char *path = must_strdup(inner->at.path);
        pin.nested = true;
        for (char *end; r == 0 && (end = strrchr(path, '/')) > path + outer_length;) {
            *end = '\0';
            r = add_place(s, pin, path);
        }
    }
    if (survey->count > 0)
        qsort(survey->places, survey->count, sizeof(struct place), compare_places);
    return r;
}

int survey_take(const struct plan *plan, int root_fd, struct survey *survey, struct error *err)
{
    AUTO_FREE struct grant *grants = must_calloc(plan->rule_count, sizeof(struct grant));
    struct surveyor s = {
        .plan = plan, .root_fd = root_fd, .survey = survey, .err = err, .grants = grants
    };
    int r = 0;

    *survey = (struct survey){ 0 };
    for (size_t i = 0; i < plan->rule_count && r == 0; i++)
        if (plan->rules[i].kind < RULE_PROTECT)
            r = open_grant(&s, &plan->rules[i]);
    for (size_t i = 0; i < s.grant_count && r == 0; i++)
        r = place_grant(&s, &grants[i]);
    for (size_t i = 0; i < plan->rule_count && r == 0; i++)
        if (plan->rules[i].kind >= RULE_PROTECT)
            r = apply_guard(&s, &plan->rules[i]);
    for (size_t i = 0; i < s.grant_count; i++) {
        found_done(&grants[i].at);
        strv_done(&grants[i].links);
    }
    if (r < 0)
        return r;
    drop_needless(survey);
    return pin_parents(&s);
}

static bool text_equal(const char *a, const char *b)
{
    return a && b ? str_equal(a, b) : a == b;
}

static bool list_equal(const struct strv *a, const struct strv *b)
{
    bool equal = a->count == b->count;

    for (size_t i = 0; equal && i < a->count; i++)
        equal = str_equal(a->items[i], b->items[i]);
    return equal;
}

bool survey_equal(const struct survey *a, const struct survey *b)
{
    bool equal = a->count == b->count && list_equal(&a->links, &b->links) &&
                 list_equal(&a->watched, &b->watched) && text_equal(a->workspace, b->workspace) &&
                 text_equal(a->home, b->home);

    for (size_t i = 0; equal && i < a->count; i++) {
        const struct place *left = &a->places[i], *right = &b->places[i];
        equal = found_equal(&left->at, &right->at) && left->access == right->access &&
                left->uid == right->uid && left->gid == right->gid;
    }
    return equal;
}

void survey_done(struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++)
        found_done(&survey->places[i].at);
    free(survey->places);
    free(survey->workspace);
    free(survey->home);
    strv_done(&survey->links);
    strv_done(&survey->watched);
    *survey = (struct survey){ 0 };
}
