/* The walk through the granted folders, for repositories and for the matches of wildcards. */

#include "helper/survey/search.h"
#include "lib/wildcard/wildcard.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPOSITORY_DEPTH 2
#define NAMES_A_STEP 4

/* For wildcards. A match is one pattern tried on one name, or on 128 bytes of its path. */
#define FOLDERS_MAX 50000
#define MATCHES_MAX 4000000
#define FINDINGS_MAX 16384
#define STAMPS_MAX (12 * MIB)
#define DEPTH_MAX 64

struct visit {
    const char *path;
    unsigned depth;
    bool for_repositories, for_matches;
    bool is_protected; /* by a match above, so only those that hide are left to find */
};

static bool wants(const struct search *search, const struct finding *pattern, const char *path)
{
    const struct place *place = search->inside ? mount_plan_find(search->plan, path) : NULL;

    return !place || !place->layer ||
           (pattern->kind == FOUND_HIDE_PATTERN && search->inside->with_hidden_layers);
}

/* The first pattern that passes `test`; one that hides, if there is any. Git's own folders are left
 * out unless the pattern names them. */
static const struct finding *find_pattern(struct search *search, const char *path,
                                          bool is_protected,
                                          bool (*test)(const char *pattern, const char *path))
{
    AUTO_FREE char *on_host = search->patterns.count ? path_outside(search->plan, path) : NULL;
    bool is_git = test == wildcard_may_match_below && str_equal(strrchr(path, '/'), "/.git");
    const struct finding *found = NULL;

    for (size_t i = 0; i < search->patterns.count; i++) {
        const struct finding *pattern = &search->patterns.items[i];
        search->matches_left -= 1 + (int64_t)strlen(path) / BYTES_A_STEP;
        if (((!found && !is_protected) || pattern->kind == FOUND_HIDE_PATTERN) &&
            test(pattern->path, on_host) && (!is_git || strstr(pattern->path, "/.git/")) &&
            wants(search, pattern, path))
            found = pattern;
    }
    return found;
}

/* Returns what is left of the rights to it, and to all below it. */
static enum access match(struct search *search, const char *path, bool is_protected)
{
    const struct finding *pattern = find_pattern(search, path, is_protected, wildcard_matches);
    bool hides = pattern && pattern->kind == FOUND_HIDE_PATTERN;

    if (pattern)
        search_note(search, hides ? FOUND_HIDDEN : FOUND_PROTECTED, HOLD_MOUNT, path,
                    pattern->origin);
    return hides ? ACCESS_NONE : pattern || is_protected ? ACCESS_READ : ACCESS_WRITE;
}

/* A tool may have closed it, or buried it, in order to open it again in the next call. */
static void guard_unread(struct search *search, const struct visit *visit,
                         const struct stat *status)
{
    bool may_hold_repository =
        visit->for_repositories && search->git_rule_count > 0 && status->st_nlink != 2;
    const struct finding *pattern =
        visit->for_matches
            ? find_pattern(search, visit->path, visit->is_protected, wildcard_may_match_below)
            : NULL;

    if (pattern && pattern->kind == FOUND_HIDE_PATTERN)
        search_note(search, FOUND_HIDDEN, HOLD_MOUNT, visit->path, pattern->origin);
    else if ((pattern || may_hold_repository) && search_is_tools(search, visit->path, status))
        search_note(search, FOUND_NAMED, HOLD_MOUNT, visit->path, "a closed folder");
}

static bool is_folder(DIR *folder, const struct dirent *entry)
{
    struct stat status;

    if (entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
           S_ISDIR(status.st_mode); /* the walk looks again */
}

static bool has_overrun(const struct search *search)
{
    return search->folders_left < 0 || search->matches_left < 0 ||
           (search->patterns.count > 0 &&
            (search->findings->count > FINDINGS_MAX || search->stamps->size > STAMPS_MAX));
}

/* Notes the matches, and gives the folders that are left writable, and those that are protected. */
static int list(struct search *search, const struct visit *visit, struct strv folders[ACCESS_NONE])
{
    AUTO_CLOSEDIR DIR *folder = open_folder(visit->path);

    if (!folder)
        return -errno;
    for (size_t count = 0; visit->for_matches ? !has_overrun(search)
                                              : search_afford(search, count % NAMES_A_STEP == 0);
         count++) {
        const struct dirent *entry = next_name(folder);
        if (!entry)
            return -errno;
        bool descends = is_folder(folder, entry);
        if (!descends && !visit->for_matches)
            continue;
        AUTO_FREE char *path = path_join(visit->path, entry->d_name);
        enum access access =
            visit->for_matches ? match(search, path, visit->is_protected) : ACCESS_WRITE;
        if (access != ACCESS_NONE && descends)
            strv_add(&folders[access], path);
        search->folders_left -= descends && visit->for_matches;
    }
    return 0;
}

static bool holds_repositories(struct search *search, const struct visit *visit)
{
    const char *name = strrchr(visit->path, '/');
    struct stat status;

    if (str_equal(name, "/node_modules") &&
        search_afford(search, 0)) /* it counts among the folders of the one above */
        search_stamp(search, STAMP_LEAF, visit->path, &status);
    return visit->depth <= REPOSITORY_DEPTH && search_can_write(search, visit->path) &&
           (visit->depth == 0 || (search->git_rule_count > 0 &&
                                  search_afford(search, 1 + strlen(visit->path) / BYTES_A_STEP) &&
                                  !str_equal(name, "/.git") && !str_equal(name, "/node_modules")));
}

static void find_repository(struct search *search, const char *folder)
{
    AUTO_FREE char *git = path_join(folder, ".git"), *head = path_join(folder, "HEAD");
    struct stat status;
    bool has_git = search_stamp(search, STAMP_NAME, git, &status) == 0;
    bool has_head = search_stamp(search, STAMP_NAME, head, &status) == 0;

    if (has_git)
        search_checkout(search, folder);
    if (has_head && search_stamp(search, STAMP_TIME, folder, &status) == 0 && is_git_folder(folder))
        search_bare(search, folder);
}

/* Any new name may be a match, but only a few make a repository. */
static enum stamp_kind stamp_for(const struct search *search, const struct visit *visit)
{
    if (visit->for_matches)
        return STAMP_TIME;
    return visit->depth < REPOSITORY_DEPTH && search->git_rule_count > 0 ? STAMP_BRANCH
                                                                         : STAMP_LEAF;
}

// NOLINTNEXTLINE(misc-no-recursion): to DEPTH_MAX
static void walk(struct search *search, struct visit visit)
{
    struct strv folders[ACCESS_NONE] = { 0 };
    struct stat status;

    visit.for_matches = visit.for_matches && find_pattern(search, visit.path, visit.is_protected,
                                                          wildcard_may_match_below);
    visit.for_repositories = visit.for_repositories && holds_repositories(search, &visit);
    if (!(visit.for_matches || visit.for_repositories) || has_overrun(search) ||
        files_check(stamps_take_folder(search->stamps, stamp_for(search, &visit), visit.path,
                                       &status)) < 0 ||
        !S_ISDIR(status.st_mode))
        return;
    if (search_is_closed(search, visit.path, &status) || visit.depth == DEPTH_MAX ||
        strlen(visit.path) >= PATH_MAX - 2 * NAME_MAX) {
        search_stamp(search, STAMP_TIME, visit.path, &status);
        guard_unread(search, &visit, &status);
        return;
    }
    if (visit.for_repositories)
        find_repository(search, visit.path);

    /* Where a file system counts a folder's links, two mean that it holds no other. */
    if (!visit.for_matches && (!visit.for_repositories || stamp_for(search, &visit) == STAMP_LEAF ||
                               status.st_nlink == 2))
        return;
    int r = list(search, &visit, folders);
    if (r < 0 && r != -ENOENT && !files_is_fault(r)) /* a session would keep the guard for good */
        guard_unread(search, &visit, &status);
    visit.depth++;
    for (enum access access = ACCESS_WRITE; access < ACCESS_NONE; access++) {
        struct strv *paths = &folders[access];
        strv_sort(paths); /* so that a limit cuts every search at the same place */
        visit.is_protected = access == ACCESS_READ;
        STRV_FOREACH (path, paths) {
            visit.path = *path;
            walk(search, visit);
        }
        strv_done(paths);
    }
}

/* A pattern may match a grant itself, or a folder above it. */
static void match_grants(struct search *search)
{
    for (size_t i = 0; i < search->plan->count && search->patterns.count > 0; i++) {
        AUTO_FREE char *path = must_strdup(search->plan->places[i].at.path);
        for (char *end = path + strlen(path); end > path; end = strrchr(path, '/')) {
            *end = '\0';
            match(search, path, false);
        }
    }
}

static bool is_in_another_base(const struct mount_plan *plan, const char *path)
{
    STRV_FOREACH (base, &plan->bases)
        if (*base != path && path_within(path, *base))
            return true;
    return false;
}

int search_folders(struct search *search)
{
    const struct mount_plan *plan = search->plan;

    search->folders_left = FOLDERS_MAX;
    search->matches_left = MATCHES_MAX;
    if (!search->inside)
        match_grants(search);
    STRV_FOREACH (base, &plan->bases)
        walk(search, (struct visit){ *base, .for_repositories = true,
                                     .for_matches = !is_in_another_base(plan, *base) });
    if (plan->home && !is_in_another_base(plan, plan->home))
        walk(search, (struct visit){ plan->home, .for_matches = true });
    if (has_overrun(search))
        return error_set(
            search->err, EINVAL,
            "the wildcards of \"protect\" and \"hide\" would have to look through more than %d "
            "folders or %d names, or match more than %d; start them with a folder, or grant less",
            FOLDERS_MAX, MATCHES_MAX, FINDINGS_MAX);
    return 0;
}
