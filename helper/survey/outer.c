/* A workspace whose repository lies outside it: a linked worktree, a submodule or a subfolder. A
 * tool can plant a .git file, so only what is written outside the workspace counts. */

#include "helper/git/config.h"
#include "helper/survey/search.h"
#include "proto/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define ORIGIN "the workspace's git folder"

static void note_gap(struct search *search, enum repository_gap gap, const char *repository)
{
    search->findings->n.gap = gap;
    findings_add(search->findings, FOUND_REPOSITORY, HOLD_NONE, repository, "", "");
}

static void find_enclosing(struct search *search)
{
    AUTO_FREE char *folder = must_strdup(search->plan->workspace);
    struct stat status;

    for (char *end; (end = strrchr(folder, '/')) > folder;) {
        *end = '\0';
        AUTO_FREE char *path = path_join(folder, ".git");
        if (!search_is_in_roots(search, folder) || search_can_see(search, path))
            return;
        if (stat_name(path, &status) == 0) {
            note_gap(search, GAP_SUBFOLDER, folder);
            return;
        }
    }
}

/* Gives the checkout that a worktree's or a submodule's git folder names, or NULL. */
static char *read_checkout(struct search *search, const char *git_folder, bool is_worktree)
{
    AUTO_FREE char *file = path_join(git_folder, is_worktree ? "gitdir" : "config");
    AUTO_GIT_CONFIG struct git_config config = { 0 };
    struct stat status;

    if (stat_exact(file, &status) != -ELOOP) /* a stamp would follow the link */
        search_stamp(search, STAMP_HOSTS_TIME, file, &status);
    if (is_worktree) {
        AUTO_FREE char *gitfile = read_pointer(search->plan, file, "");
        return gitfile && str_equal(strrchr(gitfile, '/'), "/.git") ? path_parent(gitfile) : NULL;
    }
    AUTO_FREE char *text = search_read(search, file);
    if (text)
        git_config_parse(text, strlen(text), &config);
    const char *value = git_config_get(&config, "core.worktree");
    return value ? resolve_pointer(search->plan, git_folder, value) : NULL;
}

static bool has_owner_of(const char *path, const char *other)
{
    struct stat ours, theirs;

    return stat_exact(path, &ours) == 0 && stat_exact(other, &theirs) == 0 &&
           ours.st_uid == theirs.st_uid && !resolve_owner_is_unknown(ours.st_uid);
}

static bool points_back(struct search *search, const char *git_folder, const char *common)
{
    const char *workspace = search->plan->workspace;
    AUTO_FREE char *checkout = read_checkout(search, git_folder, common != NULL);

    return checkout && str_equal(checkout, workspace) && is_git_folder(git_folder) &&
           has_owner_of(git_folder, workspace) &&
           (!common || (is_git_folder(common) && has_owner_of(common, workspace)));
}

/* Some people keep their worktrees inside a bare repository. Returns whether it has seen all. */
static bool hide_neighbours(struct search *search, const char *common)
{
    AUTO_FREE char *path = path_join(common, "worktrees");
    struct stat status;

    search_stamp(search, STAMP_HOSTS_TIME, path, &status);
    AUTO_CLOSEDIR DIR *folder = open_folder(path);
    const struct dirent *entry;
    while ((entry = next_name(folder)) && search_afford(search, 4)) {
        AUTO_FREE char *git_folder = path_resolve(path, entry->d_name);
        AUTO_FREE char *checkout = read_checkout(search, git_folder, true);
        if (checkout && path_within(checkout, common) && !search_can_see(search, checkout) &&
            !path_within(search->plan->workspace, checkout))
            search_note(search, FOUND_HIDDEN, HOLD_MOUNT, checkout, "another worktree");
    }
    return folder && !entry;
}

/* What a rule says of .git, or of a path in it: "", "/NAME", or NULL. */
static const char *part_of_git(const struct search *search, const struct rule *rule)
{
    const char *workspace = search->spec->rules[0].path, *path = rule->path;

    if (path[0] == '/' && path_within(path, workspace) && path[strlen(workspace)])
        path += strlen(workspace) + 1;
    return path_within(path, ".git") ? path + strlen(".git") : NULL;
}

static void grant(struct search *search, const char *folder)
{
    const struct jail_spec *spec = search->spec;
    const struct place *place = mount_plan_find(search->plan, folder);
    bool writes = spec->n.workspace_writable;

    for (const struct rule *rule = spec->rules; rule < spec->rules + spec->rule_count; rule++) {
        const char *part = rule->kind >= RULE_READ ? part_of_git(search, rule) : NULL;
        AUTO_FREE char *path = part ? must_printf("%s%s", folder, part) : NULL;
        if (part && rule->kind == RULE_HIDE)
            search_note(search, FOUND_HIDDEN, HOLD_MOUNT, path, rule->origin);
        writes &= !part || part[0];
    }
    if (place && (place->access == ACCESS_WRITE || str_equal(place->at.path, folder)))
        return;
    if (writes && spec->stage.verb != STAGE_NONE)
        note_gap(search, GAP_STAGED, folder);
    else if (writes && !spec->n.any_path && !path_within_any(folder, &spec->write_roots))
        note_gap(search, GAP_CEILING, folder);
    writes &= search->findings->n.gap == GAP_NONE;
    findings_add(search->findings, writes ? FOUND_WRITE_GRANT : FOUND_READ_GRANT, HOLD_NONE, folder,
                 ORIGIN, "");
}

static bool is_stranded(const struct search *search, const char *gitfile)
{
    const char *to = search->spec->workspace_at;
    AUTO_FREE char *text = read_exact(gitfile, PATH_MAX, NULL);

    return to && to[0] && !str_equal(to, search->plan->workspace) && text &&
           !str_starts(text, "gitdir: /");
}

char *search_outer(struct search *search)
{
    const char *workspace = search->plan->workspace;
    char *path = path_join(workspace, ".git");
    struct stat status;
    int r = search_stamp(search, STAMP_HOSTS_FILE, path, &status);

    if (r < 0)
        find_enclosing(search);
    if (r < 0 || !S_ISREG(status.st_mode))
        return path;

    AUTO_FREE char *gitfile = path;
    search_stamp(search, STAMP_HOSTS_TIME, gitfile, &status);
    char *git_folder = read_gitfile(search->plan, workspace);
    AUTO_FREE char *common = git_folder ? common_folder(git_folder) : NULL;
    const char *whole = common ? common : git_folder;
    if (git_folder && path_within(git_folder, workspace))
        return git_folder;
    if (whole && !search_is_in_roots(search, whole)) {
        note_gap(search, GAP_CEILING, whole);
    } else if (!whole || !points_back(search, git_folder, common)) {
        if (!whole || !search_can_see(search, whole))
            note_gap(search, GAP_UNLINKED, "");
    } else if (is_stranded(search, gitfile)) {
        note_gap(search, GAP_MOVED, whole);
    } else if (!common || search_can_see(search, common) || hide_neighbours(search, common)) {
        grant(search, whole);
        return git_folder;
    }
    free(git_folder);
    return NULL;
}
