/* From a checkout to its git folder, and from there to those of its submodules and worktrees. */

#include "helper/git/config.h"
#include "helper/survey/harmless.h"
#include "helper/survey/search.h"
#include "lib/base/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define GIT_FOLDERS_MAX 1000
#define MOUNTED_MAX 100 /* each takes about five mounts */
#define MODULE_DEPTH_MAX 8

enum standing {
    STANDING_OWN, /* the repository of a grant keeps its mounts, whoever has made it */
    STANDING_NESTED,
    STANDING_STALE, /* the git folder of a worktree that is gone on the host too */
};

static void add_git_folder(struct search *search, const char *path, enum standing standing);

/* A mount would keep a tool from removing what it has made, or git from pruning. So a harmless file
 * of that kind gets none, and is judged again after each command. */
static bool is_loose(struct search *search, enum finding_kind kind, const char *path,
                     enum standing standing)
{
    return standing != STANDING_OWN &&
           (standing == STANDING_STALE || lgetxattr(path, MADE_MARK, NULL, 0) >= 0) &&
           finding_is_harmless(search->plan, kind, path);
}

/* Inside the jail, a link stands where a file has a copy. */
static const char *covered_text(const struct search *search, const char *path)
{
    const struct strv *covered = search->inside ? search->inside->covered : NULL;

    for (size_t i = 0; covered && i < covered->count; i += 2)
        if (str_equal(covered->items[i], path))
            return covered->items[i + 1];
    return NULL;
}

static char *read_config(struct search *search, const char *path)
{
    const char *text = covered_text(search, path);

    return text ? must_strdup(text) : search_read(search, path);
}

static bool can_have_copy(struct search *search, const char *folder, const char *path)
{
    AUTO_GIT_CONFIG struct git_config config = { 0 };
    AUTO_FREE char *text = read_config(search, path);

    return text && git_config_parse(text, strlen(text), &config) == 0 && is_git_folder(folder);
}

/* Returns whether it needs a mount. */
static bool guard_file(struct search *search, enum finding_kind kind, const char *path,
                       const char *origin, enum standing standing)
{
    AUTO_FREE char *folder = path_parent(path);
    size_t stamps_size = search->stamps->size;
    struct stat status;
    int r = search_stamp(search, STAMP_TIME, path, &status);

    if (r == 0 && kind == FOUND_CONFIG) /* it may be judged */
        search_afford(search, MIN((size_t)status.st_size, GIT_CONFIG_MAX) / BYTES_A_STEP);
    if (r == -ENOENT || (r == 0 && is_loose(search, kind, path, standing))) {
        search_note(search, kind, r == 0 ? HOLD_LOOSE : HOLD_NONE, path, origin);
        return false;
    }
    if (!search->inside) { /* the jail will have a mount there */
        search->stamps->size = stamps_size;
        search_stamp(search, STAMP_HOSTS_TIME, path, &status);
    }
    bool is_copied = kind == FOUND_CONFIG && can_have_copy(search, folder, path);
    search_note(search, kind, is_copied ? HOLD_COPY : HOLD_MOUNT, path, origin);
    if (kind == FOUND_HOOKS && search_trusts(search, path))
        search_protect_linked_hooks(search, path);
    return true;
}

static enum finding_kind kind_of(const char *name)
{
    if (str_equal(name, "config") || str_equal(name, "config.worktree"))
        return FOUND_CONFIG;
    return str_equal(name, "hooks")       ? FOUND_HOOKS
           : str_equal(name, "commondir") ? FOUND_COMMONDIR
                                          : FOUND_PROTECTED;
}

static const struct rule *rule_for(const struct search *search, enum finding_kind kind)
{
    for (size_t i = 0; i < search->git_rule_count; i++)
        if (kind_of(search->git_rules[i]->path + strlen(".git/")) == kind)
            return search->git_rules[i];
    return NULL;
}

static struct git_folder *find_git_folder(const struct search *search, const char *path)
{
    for (size_t i = 0; path && i < search->git_folder_count; i++)
        if (str_equal(search->git_folders[i].path, path))
            return &search->git_folders[i];
    return NULL;
}

static void protect_hooks_in(struct search *search, const char *folder, const struct strv *hooks)
{
    STRV_FOREACH (name, hooks) {
        AUTO_FREE char *path = path_join(folder, *name);
        if (rule_for(search, FOUND_HOOKS))
            search_protect_hooks(search, path);
    }
}

/* core.hooksPath is relative to the folder in which hooks run. */
static void protect_hooks_of(struct search *search, const char *folder, const char *git_folder)
{
    AUTO_FREE char *common = common_folder(git_folder);
    const struct git_folder *sources[] = { find_git_folder(search, git_folder),
                                           find_git_folder(search, common) };

    for (size_t i = 0; i < ARRAY_LEN(sources); i++)
        if (sources[i])
            protect_hooks_in(search, folder, &sources[i]->hooks);
    protect_hooks_in(search, folder, &search->global_hooks);
}

/* A folder that is closed, or behind a link, is guarded as a whole. What its files name elsewhere
 * is known only if it can still be searched. */
static bool can_enter(struct search *search, const char *path)
{
    struct stat status;

    if (stat_name(path, &status) < 0)
        return false;
    if (S_ISLNK(status.st_mode) && search->git_rule_count > 0)
        search_note(search, FOUND_PROTECTED, HOLD_MOUNT, path, GIT_ORIGIN);
    if (!S_ISDIR(status.st_mode))
        return false;
    if (!search_is_closed(search, path, &status))
        return true;
    if (search->git_rule_count > 0)
        search_note(search, FOUND_NAMED, HOLD_MOUNT, path, "a closed folder");
    search->findings->n.is_cut |= search->git_rule_count > 0;
    return status.st_mode & S_IXUSR;
}

static void list_names(struct search *search, const char *path, struct strv *folders)
{
    AUTO_CLOSEDIR DIR *folder = open_folder(path);

    for (const struct dirent *entry;
         (entry = next_name(folder)) && search_afford(search, 4 + strlen(path) / BYTES_A_STEP);)
        if (entry->d_type != DT_REG)
            strv_take(folders, path_join(path, entry->d_name));
}

static void list_folders(struct search *search, const char *path, struct strv *folders)
{
    struct stat status;

    if (search_stamp(search, STAMP_TIME, path, &status) == 0 && can_enter(search, path))
        list_names(search, path, folders);
}

/* A tool may have taken HEAD away for now. */
static bool is_module(const char *folder)
{
    AUTO_FREE char *config = path_join(folder, "config");
    struct stat status;

    return (stat_name(config, &status) == 0 && !S_ISDIR(status.st_mode)) || is_git_folder(folder);
}

/* A tool can make the folder above a submodule's look like a git folder. So those folders of one
 * are searched too that hold others, but for git's own trees. Git adds no submodule there, so the
 * list needs no stamp. */
static void list_inner_folders(struct search *search, const char *path, struct strv *folders)
{
    AUTO_STRV struct strv names = { 0 };
    struct stat status;

    list_names(search, path, &names);
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *framed = must_printf("%s/", strrchr(*name, '/'));
        bool is_gits = strstr("/objects/refs/logs/modules/worktrees/lfs/rr-cache/", framed);
        if (stat_name(*name, &status) == 0 && S_ISDIR(status.st_mode) &&
            (is_gits ? is_git_folder(*name) : status.st_nlink != 2))
            strv_add(folders, *name);
    }
}

/* A submodule's name may have slashes. */
// NOLINTNEXTLINE(misc-no-recursion): to MODULE_DEPTH_MAX
static void add_modules(struct search *search, const struct strv *folders, unsigned depth)
{
    STRV_FOREACH (folder, folders) {
        AUTO_STRV struct strv inner = { 0 };
        if (!can_enter(search, *folder))
            continue;
        if (is_module(*folder)) {
            add_git_folder(search, *folder, STANDING_NESTED);
            list_inner_folders(search, *folder, &inner);
        } else {
            list_folders(search, *folder, &inner);
        }
        if (depth < MODULE_DEPTH_MAX)
            add_modules(search, &inner, depth + 1);
        else
            search->findings->n.is_cut |= inner.count > 0;
    }
}

/* Git prunes a worktree whose folder it cannot find. So the jail's copy of `gitdir` names one that
 * it has. A stage has no copies, and holds the worktree's files back. */
static void keep_worktree(struct search *search, const char *path, const char *gitdir,
                          const char *moved)
{
    static const char *const names[] = { "HEAD", "index", "commondir", "gitdir" };
    AUTO_FREE char *text =
        moved ? must_strdup(moved) : must_printf(JAIL_ELSEWHERE "%s/.git", strrchr(path, '/'));

    if (search_can_write(search, path))
        findings_add(search->findings, FOUND_GITDIR, HOLD_COPY, gitdir, GIT_ORIGIN, text);
    for (size_t i = 0; search->spec->stage.verb != STAGE_NONE && i < ARRAY_LEN(names); i++) {
        AUTO_FREE char *file = path_join(path, names[i]);
        search_note(search, FOUND_NAMED, HOLD_MOUNT, file, GIT_ORIGIN);
    }
}

/* The path that the jail will have for one of the host's, if it has only another. */
static char *moved_path(const struct search *search, const char *path)
{
    const char *workspace = search->plan->workspace, *to = search->spec->workspace_at;

    if (!path || !workspace || !to || !to[0] || !path_within(path, workspace))
        return NULL;
    return must_printf("%s%s", to, path + strlen(workspace));
}

static bool was_stale(struct search *search, const char *gitdir, const char *gitfile)
{
    AUTO_FREE char *on_host = path_outside(search->plan, gitdir);
    const struct findings *of_host = search->inside ? search->inside->of_host : NULL;
    struct stat status;

    for (size_t i = 0; of_host && i < of_host->count; i++)
        if (of_host->items[i].hold == HOLD_LOOSE && str_equal(of_host->items[i].path, on_host))
            return true;
    return !of_host && gitfile && str_equal(strrchr(gitfile, '/'), "/.git") &&
           search_is_in_roots(search, gitfile) && stat_exact(gitfile, &status) == -ENOENT &&
           search_stamp(search, STAMP_HOSTS_TIME, gitfile, &status) == -ENOENT;
}

// NOLINTNEXTLINE(misc-no-recursion): each git folder is added once
static void add_worktree(struct search *search, const char *path)
{
    AUTO_FREE char *gitdir = path_join(path, "gitdir");
    AUTO_FREE char *gitfile = read_pointer(search->plan, gitdir, "");
    AUTO_FREE char *checkout = gitfile ? path_parent(gitfile) : NULL;
    AUTO_FREE char *moved = moved_path(search, gitfile);
    bool is_stale = was_stale(search, gitdir, gitfile);
    bool is_seen = checkout && search_can_see(search, checkout);
    enum standing standing = is_stale ? STANDING_STALE : STANDING_NESTED;

    add_git_folder(search, path, standing);
    if (!find_git_folder(search, path) || !can_enter(search, path))
        return;
    bool is_hidden = is_seen && search_will_hide(search, checkout);
    if (gitfile && (moved || !is_seen || is_hidden) &&
        !is_loose(search, FOUND_GITDIR, gitdir, standing))
        keep_worktree(search, path, gitdir, is_hidden ? NULL : moved);
    else if (search->git_rule_count > 0 || is_stale)
        guard_file(search, FOUND_GITDIR, gitdir, GIT_ORIGIN, standing);
    if (is_seen && search_can_write(search, checkout))
        search_checkout(search, checkout);
}

/* `checkouts` gets what core.worktree names, in either file. */
static void read_configuration(struct search *search, const char *path, struct strv *hooks,
                               struct strv *checkouts)
{
    static const char *const names[] = { "config", "config.worktree" };
    struct reader reader = { .search = search, .hooks = hooks };

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        AUTO_GIT_CONFIG struct git_config config = { 0 };
        AUTO_FREE char *file = path_join(path, names[i]);
        AUTO_FREE char *text = read_config(search, file);
        struct stat status;
        if (text && search_trusts(search, file))
            reader_take_text(&reader, file, text);
        else if (stat_name(file, &status) == 0 && search_trusts(search, file)) /* a link */
            reader_take_file(&reader, file);
        if (!text)
            continue;
        git_config_parse(text, strlen(text), &config);
        const char *value = git_config_get(&config, "core.worktree");
        char *checkout = value ? resolve_pointer(search->plan, path, value) : NULL;
        if (checkout)
            strv_take(checkouts, checkout);
    }
}

/* Git runs hooks in the folder that core.worktree names, whether or not that points back. */
// NOLINTNEXTLINE(misc-no-recursion): each is searched once
static void add_named_checkout(struct search *search, const char *checkout, const char *git_folder)
{
    AUTO_FREE char *used = read_gitfile(search->plan, checkout);

    search_checkout(search, checkout);
    if (!used || !str_equal(used, git_folder))
        protect_hooks_of(search, checkout, git_folder);
}

static bool has_room(struct search *search, enum standing standing)
{
    bool is_full = search->git_folder_count >= GIT_FOLDERS_MAX ||
                   search->mounted_count >= MOUNTED_MAX ||
                   !search_afford(search, search->checkouts.count / 16);

    search->findings->n.is_cut |= is_full && standing != STANDING_OWN;
    return !is_full || standing == STANDING_OWN;
}

static void guard_files(struct search *search, const char *path, enum standing standing)
{
    bool needs_mounts = search->git_rule_count == 0; /* it may be a worktree that is kept */

    for (size_t i = 0; i < search->git_rule_count; i++) {
        const struct rule *rule = search->git_rules[i];
        const char *name = rule->path + strlen(".git/");
        AUTO_FREE char *file = path_resolve(path, name);
        needs_mounts |= guard_file(search, kind_of(name), file, rule->origin, standing);
    }
    search->mounted_count += needs_mounts;
}

// NOLINTNEXTLINE(misc-no-recursion): each is added once, and there is a limit
static void add_git_folder(struct search *search, const char *path, enum standing standing)
{
    AUTO_FREE char *common = common_folder(path);
    AUTO_STRV struct strv checkouts = { 0 }, worktrees = { 0 }, submodules = { 0 };
    struct strv hooks = { 0 };

    if (find_git_folder(search, path) || !search_can_see(search, path) ||
        !has_room(search, standing))
        return;
    size_t index = search->git_folder_count++;
    search->git_folders =
        must(reallocarray(search->git_folders, index + 1, sizeof(struct git_folder)));
    search->git_folders[index] = (struct git_folder){ .path = must_strdup(path) };
    if (!can_enter(search, path))
        return;

    guard_files(search, path, standing);
    if (search->git_rule_count > 0)
        read_configuration(search, path, &hooks, &checkouts);
    search->git_folders[index].hooks = hooks;
    if (common && is_git_folder(common))
        add_git_folder(search, common, standing == STANDING_OWN ? standing : STANDING_NESTED);
    if (!search_can_write(search, path))
        return;
    STRV_FOREACH (checkout, &checkouts)
        if (search_can_write(search, *checkout))
            add_named_checkout(search, *checkout, path);

    AUTO_FREE char *modules = path_join(path, "modules"), *linked = path_join(path, "worktrees");
    list_folders(search, linked, &worktrees);
    STRV_FOREACH (worktree, &worktrees)
        add_worktree(search, *worktree);
    list_folders(search, modules, &submodules);
    add_modules(search, &submodules, 0);
}

/* The mount plan holds the links on the way to a protected file in place. One that a command has
 * made is moved aside. Gives the folder's real path, or NULL. */
static char *reach_git_folder(struct search *search, const char *path)
{
    AUTO_FREE char *config = path_join(path, "config");
    AUTO_FOUND struct found at = { .fd = -1 };
    AUTO_STRV struct strv links = { 0 };
    struct stat status;
    int r = search_resolve(search, path, &at, &links);
    const char *end = at.missing ? at.missing : at.path;

    for (size_t i = 0; i < links.count; i += 2) {
        search_stamp(search, STAMP_TIME, links.items[i], &status);
        if (search->inside && search->git_rule_count > 0)
            search_note(search, FOUND_PROTECTED, HOLD_NONE, links.items[i], GIT_ORIGIN);
    }
    if (links.count > 0 && !search->inside && search->git_rule_count > 0)
        search_note(search, FOUND_NAMED, HOLD_MOUNT, config, GIT_ORIGIN);
    if (!end || !search_can_see(search, end))
        return NULL;
    search_stamp(search, STAMP_LEAF, end, &status);
    return r == 0 ? must_strdup(at.path) : NULL;
}

// NOLINTNEXTLINE(misc-no-recursion): each is searched once
void search_checkout(struct search *search, const char *folder)
{
    enum standing standing =
        strv_contains(&search->plan->bases, folder) ? STANDING_OWN : STANDING_NESTED;
    const struct rule *rule = rule_for(search, FOUND_CONFIG);
    AUTO_FREE char *path = path_join(folder, ".git");
    AUTO_FREE char *git_folder = NULL;
    struct stat status;

    if (stat_exact(path, &status) < 0 || strv_contains(&search->checkouts, folder) ||
        !has_room(search, standing))
        return;
    strv_add(&search->checkouts, folder);
    if (S_ISDIR(status.st_mode)) {
        git_folder = must_strdup(path);
    } else {
        bool is_link = S_ISLNK(status.st_mode);
        AUTO_FREE char *named = is_link ? must_strdup(path) : read_gitfile(search->plan, folder);
        if (rule && !is_link)
            search->mounted_count +=
                guard_file(search, FOUND_GITFILE, path, rule->origin, standing);
        if (named && search_can_see(search, named))
            git_folder = reach_git_folder(search, named);
        /* A new gitfile must not get a folder's own `hooks` or `config` taken for git's. */
        if (!git_folder || !(search_trusts(search, path) || is_git_folder(git_folder)))
            return;
    }
    add_git_folder(search, git_folder, standing);
    protect_hooks_of(search, folder, git_folder);
}

void search_bare(struct search *search, const char *folder)
{
    bool is_base = strv_contains(&search->plan->bases, folder);
    AUTO_FREE char *head = path_join(folder, "HEAD");

    add_git_folder(search, folder, is_base ? STANDING_OWN : STANDING_NESTED);
    protect_hooks_of(search, folder, folder);
    if (is_base && search->git_rule_count > 0)
        search_note(search, FOUND_HEAD, HOLD_NONE, head, GIT_ORIGIN);
}
