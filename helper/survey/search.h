/* What the parts of a survey share. */
#pragma once

#include "helper/survey/files.h"
#include "helper/survey/survey.h"
#include "worker/paths/stamps.h"

#define SYSTEM_CONFIG "/etc/gitconfig"
#define BYTES_A_STEP 128
#define GIT_ORIGIN "git's configuration"

struct git_folder {
    char *path;
    struct strv hooks; /* its values of core.hooksPath that are relative to a checkout */
};

struct search {
    const struct jail_spec *spec;
    const struct mount_plan *plan;
    const struct inside *inside; /* NULL on the host */
    struct findings *findings;
    struct pack *stamps;
    struct error *err;

    const struct rule **git_rules; /* the policy's for .git/NAME, which hold in every git folder */
    size_t git_rule_count;
    struct findings patterns;
    struct strv global_hooks;

    struct git_folder *git_folders;
    size_t git_folder_count, mounted_count;
    struct strv checkouts;
    int64_t steps_left;                 /* for all but the wildcards: see search_afford */
    int64_t folders_left, matches_left; /* for those */
};

/* A tool chooses what there is to look through, and a survey runs outside its limits. So each
 * lookup and finding, and every 128 bytes of a path or a file, cost a step. Returns false once the
 * steps are used up; the survey is then cut short, and the receipt says so. */
bool search_afford(struct search *search, size_t steps);

/* False for what a command may just have made, which is not followed before it has been judged. */
bool search_trusts(const struct search *search, const char *path);

/* As resolve_within, for the survey's steps and inside the ceiling's roots. */
int search_resolve(struct search *search, const char *path, struct found *at, struct strv *links);

char *search_follow(struct search *search, const char *path); /* its real path, or NULL */

bool search_can_write(const struct search *search, const char *path);
bool search_can_see(const struct search *search, const char *path);
bool search_is_in_roots(const struct search *search, const char *path);

/* Whether the tool owns this folder; and whether it has closed it, and could open it again. */
bool search_is_tools(const struct search *search, const char *path, const struct stat *status);
bool search_is_closed(const struct search *search, const char *path, const struct stat *status);

/* Adds a finding, unless it would protect what cannot be written anyway. */
void search_note(struct search *search, enum finding_kind kind, enum hold hold, const char *path,
                 const char *origin);

/* Stamps it, and gives what stat_name does. */
int search_stamp(struct search *search, enum stamp_kind kind, const char *path,
                 struct stat *ret_status);

/* A small file with no link on its way, or NULL. The caller frees it. */
char *search_read(struct search *search, const char *path);

/* folders.c: the search for repositories and matches. */
int search_folders(struct search *search);

/* hidden.c. The first goes by names alone, and so judges files outside the grants too. The second
 * says whether the jail will lack a granted path. */
bool search_has_hidden_name(const struct search *search, const char *path);
bool search_will_hide(struct search *search, const char *path);

/* repository.c */
void search_checkout(struct search *search, const char *folder);
void search_bare(struct search *search, const char *folder);

/* named.c: follows the includes of a file, and gives `visit` every entry. `applies` judges
 * the condition of an includeIf; without it, every one holds. */
struct reader {
    void (*visit)(struct reader *reader, const char *key, const char *value);
    bool (*applies)(struct reader *reader, const char *condition, const char *file);
    struct search *search;
    void *data;
    unsigned depth;
    struct strv *hooks; /* gets the relative values of core.hooksPath; the others are protected */
    bool is_muted;      /* in an include whose condition does not hold */
    bool is_tainted;    /* a tool may have written the file */
};
void reader_take_text(struct reader *reader, const char *path, const char *text);
void reader_take_file(struct reader *reader, const char *path);
void search_protect_hooks(struct search *search, const char *path);
void search_protect_linked_hooks(struct search *search, const char *folder);

/* With ~ expanded, and relative to the folder of `file` unless that is NULL. NULL if it cannot be
 * known. The caller frees it. */
char *search_expand(const struct search *search, const char *value, const char *file);

/* The real path of a regular file that the ceiling allows and no rule hides, or NULL. It is tainted
 * if a grant holds it or a link on its way, and is then protected. */
char *search_locate(struct search *search, const char *path, bool *ret_is_tainted);

/* outer.c: a git folder outside the workspace. Gives the workspace's own, which the caller frees.
 */
char *search_outer(struct search *search);

/* settings.c */
void search_settings(struct search *search, const char *git_folder);
