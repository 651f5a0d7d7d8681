#include "helper/survey/harmless.h"

#include "helper/git/merge.h"
#include "helper/survey/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define SAMPLES_MAX 64

/* A lasting home is writable too, but nothing in it is guarded. */
static bool is_granted(const struct mount_plan *plan, const char *path)
{
    const struct place *place = mount_plan_find(plan, path);

    return place && place->access == ACCESS_WRITE && !place->layer &&
           (path_within_any(path, &plan->bases) || !plan->home || !path_within(path, plan->home));
}

char *used_worktree(const struct mount_plan *plan, const char *path, const char *text)
{
    AUTO_GIT_CONFIG struct git_config config = { 0 };
    AUTO_FREE char *git_folder = path_parent(path);

    git_config_parse(text, strlen(text), &config);
    const char *value = git_config_get(&config, "core.worktree");
    AUTO_FREE char *checkout = value ? resolve_pointer(plan, git_folder, value) : NULL;
    AUTO_FREE char *used =
        checkout && is_granted(plan, checkout) ? read_gitfile(plan, checkout) : NULL;
    return used && str_equal(used, git_folder) ? must_strdup(value) : NULL;
}

char *harmless_worktree(const struct mount_plan *plan, const char *path, const char *text)
{
    AUTO_FREE char *git_folder = path_parent(path);
    bool is_submodule =
        strstr(git_folder, "/modules/") && !str_equal(strrchr(git_folder, '/'), "/.git");

    return is_submodule ? used_worktree(plan, path, text) : NULL;
}

static bool is_harmless_config(const struct mount_plan *plan, const char *path)
{
    AUTO_STRV struct strv held = { 0 };
    size_t size = 0;
    AUTO_FREE char *text = read_exact(path, GIT_CONFIG_MAX, &size);
    AUTO_FREE char *worktree = text ? harmless_worktree(plan, path, text) : NULL;
    AUTO_FREE char *sifted = text ? git_config_sift(text, size, worktree, &held) : NULL;

    return text && !sifted;
}

static bool has_only_samples(const char *path)
{
    AUTO_CLOSEDIR DIR *folder = open_folder(path);

    for (int count = 0; folder && count < SAMPLES_MAX; count++) {
        const struct dirent *entry = next_name(folder);
        if (!entry)
            return errno == 0;
        const char *suffix = strrchr(entry->d_name, '.');
        if (!suffix || !str_equal(suffix, ".sample"))
            return false;
    }
    return false;
}

/* A survey looks at every git folder that passes this. */
static bool is_guarded_git_folder(const struct mount_plan *plan, const char *path)
{
    return path && is_granted(plan, path) && is_git_folder(path);
}

static bool is_harmless_commondir(const struct mount_plan *plan, const char *path)
{
    AUTO_FREE char *folder = path_parent(path);
    AUTO_FREE char *usual = common_folder(folder);
    AUTO_FREE char *named = read_pointer(plan, path, "");

    return named && is_guarded_git_folder(plan, usual) && str_equal(named, usual);
}

static bool is_harmless_gitfile(const struct mount_plan *plan, const char *path)
{
    AUTO_FREE char *folder = path_parent(path);
    AUTO_FREE char *named = read_gitfile(plan, folder);

    return is_guarded_git_folder(plan, named);
}

/* Through a second name, a later call could change a file that it finds protected. */
bool finding_is_harmless(const struct mount_plan *plan, enum finding_kind kind, const char *path)
{
    AUTO_FREE char *folder = path_parent(path);
    struct stat status;

    if (stat_exact(path, &status) < 0 ||
        (kind != FOUND_HOOKS && (!S_ISREG(status.st_mode) || status.st_nlink != 1)))
        return false;
    switch (kind) {
    case FOUND_CONFIG:
        return is_git_folder(folder) && is_harmless_config(plan, path);
    case FOUND_HOOKS:
        return is_git_folder(folder) && has_only_samples(path);
    case FOUND_COMMONDIR:
        return is_harmless_commondir(plan, path);
    case FOUND_GITFILE:
        return is_harmless_gitfile(plan, path);
    default:
        return kind == FOUND_GITDIR || kind == FOUND_HEAD;
    }
}
