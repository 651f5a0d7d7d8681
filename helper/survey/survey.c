#include "helper/git/config.h"
#include "helper/survey/search.h"
#include "lib/wildcard/wildcard.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STEPS_MAX 100000

bool search_afford(struct search *search, size_t steps)
{
    search->steps_left -= (int64_t)steps;
    search->findings->n.is_cut |= search->steps_left < 0;
    return search->steps_left >= 0;
}

bool search_trusts(const struct search *search, const char *path)
{
    bool is_doubted = search->inside && search->inside->blames_tool;
    AUTO_CLOSE int fd = is_doubted ? open_exact(path, O_PATH) : -1;

    return !is_doubted || is_read_only_mount(fd);
}

int search_resolve(struct search *search, const char *path, struct found *at, struct strv *links)
{
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    AUTO_STRV struct strv roots = { 0 };
    const struct walk_rules rules = { .fences = { { search->inside ? NULL : &roots, true } },
                                      .follows_any = true,
                                      .steps_left = &search->steps_left };

    strv_add_all(&roots, &search->spec->read_roots);
    strv_add_all(&roots, &search->spec->write_roots);
    int r = files_check(root < 0 ? -errno : resolve_within(root, path, &rules, at, links));
    search_afford(search,
                  r == 0 && links->count == 0 ? 1 : strlen(path) / 2); /* one name at a time */
    return r;
}

bool search_can_write(const struct search *search, const char *path)
{
    const struct place *place = mount_plan_find(search->plan, path);

    return place && place->access == ACCESS_WRITE && !place->layer;
}

bool search_can_see(const struct search *search, const char *path)
{
    const struct place *place = mount_plan_find(search->plan, path);

    return place && place->access != ACCESS_NONE;
}

bool search_is_in_roots(const struct search *search, const char *path)
{
    const struct jail_spec *spec = search->spec;

    return search->inside || spec->n.any_path || path_within_any(path, &spec->read_roots) ||
           path_within_any(path, &spec->write_roots);
}

bool search_is_tools(const struct search *search, const char *path, const struct stat *status)
{
    const struct place *place = mount_plan_find(search->plan, path);

    return place && status->st_uid == (search->inside ? geteuid() : place->uid);
}

bool search_is_closed(const struct search *search, const char *path, const struct stat *status)
{
    const struct inside *inside = search->inside;

    return (~status->st_mode & (S_IRUSR | S_IXUSR)) && search_is_tools(search, path, status) &&
           !(inside && inside->open_up(inside->data, path));
}

void search_note(struct search *search, enum finding_kind kind, enum hold hold, const char *path,
                 const char *origin)
{
    AUTO_FREE char *parent = path_parent(path);

    /* What is named may be reached through a link, which the mount plan follows. */
    search_afford(search, 1 + strlen(path) / BYTES_A_STEP);
    if (kind >= FOUND_HIDDEN || (kind == FOUND_NAMED && !search->inside) ||
        search_can_write(search, parent))
        findings_add(search->findings, kind, hold, path, origin, "");
}

int search_stamp(struct search *search, enum stamp_kind kind, const char *path,
                 struct stat *ret_status)
{
    search_afford(search, 1 + strlen(path) / BYTES_A_STEP);
    return files_check(stamps_take(search->stamps, kind, path, ret_status));
}

char *search_read(struct search *search, const char *path)
{
    struct stat status;

    if (stat_name(path, &status) < 0 || !S_ISREG(status.st_mode))
        return NULL;
    search->findings->n.is_cut |= status.st_size > (off_t)GIT_CONFIG_MAX;
    return search_afford(search, 1 + MIN((size_t)status.st_size, GIT_CONFIG_MAX) / BYTES_A_STEP)
               ? read_exact(path, GIT_CONFIG_MAX, NULL)
               : NULL;
}

char *search_follow(struct search *search, const char *path)
{
    AUTO_FOUND struct found at = { .fd = -1 };
    AUTO_STRV struct strv links = { 0 };
    struct stat status;
    int r = search_resolve(search, path, &at, &links);

    for (size_t i = 0; i < links.count; i += 2)
        search_stamp(search, STAMP_HOSTS_TIME, links.items[i], &status);
    return r == 0 ? must_strdup(at.path) : NULL;
}

static void search_done(struct search *search)
{
    for (size_t i = 0; i < search->git_folder_count; i++) {
        free(search->git_folders[i].path);
        strv_done(&search->git_folders[i].hooks);
    }
    free(search->git_folders);
    free((void *)search->git_rules);
    findings_done(&search->patterns);
    strv_done(&search->global_hooks);
    strv_done(&search->checkouts);
}

static void begin(struct search *search)
{
    const struct jail_spec *spec = search->spec;

    files_take_fault();
    search->steps_left = STEPS_MAX;
    search->git_rules = (const struct rule **)must_calloc(spec->rule_count, sizeof(void *));
    for (const struct rule *rule = spec->rules; rule < spec->rules + spec->rule_count; rule++)
        if (rule->kind == RULE_PROTECT && str_starts(rule->path, ".git/") &&
            !wildcard_is_in(rule->path))
            search->git_rules[search->git_rule_count++] = rule;
}

static void add_pattern(struct search *search, const struct rule *rule, const char *folder,
                        const char *rest)
{
    AUTO_FREE char *pattern = path_join(folder, rest);

    findings_add(search->findings,
                 rule->kind == RULE_HIDE ? FOUND_HIDE_PATTERN : FOUND_PROTECT_PATTERN, HOLD_NONE,
                 pattern, rule->origin, "");
}

/* The folder in front of the first wildcard may be named through links. So may a workspace whose
 * own name has a star. */
static void add_absolute_pattern(struct search *search, const struct rule *rule)
{
    const char *workspace = search->plan->workspace ? search->spec->rules[0].path : NULL;
    size_t skipped = workspace && path_within(rule->path, workspace) ? strlen(workspace) : 0;
    const char *rest = strchr(rule->path + skipped, '*');

    while (rest && *rest != '/')
        rest--;
    if (!rest)
        return;
    AUTO_FREE char *named = must(strndup(rule->path, MAX(1, rest - rule->path)));
    AUTO_FREE char *real = search_follow(search, named);
    add_pattern(search, rule, named, rest + 1);
    if (real && !str_equal(real, named))
        add_pattern(search, rule, real, rest + 1);
    if (!real && skipped)
        add_pattern(search, rule, search->plan->workspace, rule->path + skipped + 1);
}

static void find_patterns(struct search *search)
{
    const struct jail_spec *spec = search->spec;

    for (const struct rule *rule = spec->rules; rule < spec->rules + spec->rule_count; rule++) {
        if (rule->kind < RULE_PROTECT || (rule->flags & RULE_FIRM) || !wildcard_is_in(rule->path))
            continue;
        if (rule->path[0] == '/')
            add_absolute_pattern(search, rule);
        else
            STRV_FOREACH (base, &search->plan->bases)
                add_pattern(search, rule, *base, rule->path);
    }
}

static int search_by(struct search *search, const struct findings *of_host)
{
    for (size_t i = 0; i < of_host->count; i++) {
        const struct finding *finding = &of_host->items[i];
        if (finding->kind == FOUND_PROTECT_PATTERN || finding->kind == FOUND_HIDE_PATTERN)
            findings_add(&search->patterns, finding->kind, HOLD_NONE, finding->path,
                         finding->origin, "");
        if (finding->kind == FOUND_GLOBAL_HOOKS)
            strv_add(&search->global_hooks, finding->path);
    }
    int r = search_folders(search), fault = files_take_fault();
    return fault ? error_set(search->err, -fault, "look through the granted folders: %s",
                             strerrordesc_np(-fault))
                 : r;
}

static void add_place(struct mount_plan *plan, const char *path, enum access access, uid_t uid)
{
    plan->places = must(reallocarray(plan->places, plan->count + 1, sizeof(struct place)));
    plan->places[plan->count++] = (struct place){ .at = { .fd = -1, .path = must_strdup(path) },
                                                  .access = access,
                                                  .uid = uid };
}

/* The rest of the survey has to know of that grant. It has the workspace's owner. */
static void place_git_folder(struct mount_plan *plan, const struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *grant = &findings->items[i];
        if (grant->kind != FOUND_READ_GRANT && grant->kind != FOUND_WRITE_GRANT)
            continue;
        add_place(plan, grant->path, grant->kind == FOUND_WRITE_GRANT ? ACCESS_WRITE : ACCESS_READ,
                  mount_plan_find(plan, plan->workspace)->uid);
    }
}

/* A wildcard hides in an image what it would in a read grant. Nothing else there is of interest. */
static void place_rootfs(struct mount_plan *plan, const struct jail_spec *spec)
{
    const struct rule *rule = spec->rules, *end = spec->rules + spec->rule_count;

    while (rule < end && !(rule->kind == RULE_HIDE && wildcard_is_in(rule->path)))
        rule++;
    if (!plan->rootfs.rule || rule == end || strv_contains(&plan->bases, plan->rootfs.at.path))
        return;
    strv_add(&plan->bases, plan->rootfs.at.path);
    add_place(plan, plan->rootfs.at.path, ACCESS_READ, plan->rootfs.uid);
}

/* The findings hold for these grants only. */
static void stamp_grants(struct search *search)
{
    const struct mount_plan *plan = search->plan;
    struct stat status;

    for (size_t i = 0; i < plan->count; i++)
        search_stamp(search, STAMP_HOSTS_FILE, plan->places[i].at.path, &status);
    for (size_t i = 0; i < plan->links.count; i += 2)
        search_stamp(search, STAMP_HOSTS_TIME, plan->links.items[i], &status);
    for (size_t i = 0; i < search->spec->rule_count; i++) {
        const struct rule *rule = &search->spec->rules[i];
        if (rule->kind < RULE_PROTECT && (rule->flags & RULE_OPTIONAL))
            search_stamp(search, STAMP_HOSTS_FILE, rule->path, &status);
    }
}

int survey_host(const struct jail_spec *spec, struct findings *findings, struct pack *stamps,
                struct error *err)
{
    __attribute__((cleanup(mount_plan_done))) struct mount_plan plan = { 0 };
    __attribute__((cleanup(search_done))) struct search search = { spec, &plan,
                                                                   .findings = findings,
                                                                   .stamps = stamps, .err = err };
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    struct jail_spec unmoved = *spec; /* its plan lists the links to the workspace too */

    if (root < 0)
        return error_system(err, errno, "open the caller's root folder");
    unmoved.workspace_at = NULL;
    if (mount_plan_grants(&unmoved, root, &plan, err) < 0)
        return -err->code;
    place_rootfs(&plan, spec);
    begin(&search);
    stamp_grants(&search);
    find_patterns(&search); /* before git's files can use up the steps that it needs */
    if (search.steps_left < 0)
        return error_set(err, EINVAL,
                         "the wildcards of \"protect\" and \"hide\" start in folders that lie "
                         "behind too many links");
    AUTO_FREE char *git_folder = plan.workspace ? search_outer(&search) : NULL;
    place_git_folder(&plan, findings);
    search_settings(&search, git_folder);
    return search_by(&search, findings);
}

int survey_jail(const struct jail_spec *spec, const struct mount_plan *plan,
                const struct inside *inside, struct findings *findings, struct pack *stamps,
                struct error *err)
{
    __attribute__((cleanup(search_done))) struct search search = { spec,     plan,   inside,
                                                                   findings, stamps, .err = err };

    begin(&search);
    return search_by(&search, inside->of_host);
}
