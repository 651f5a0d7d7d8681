/* A policy, with its `extends` chain folded in. Lists add up, less what "unprotect" and
 * "unhide" take out; single values override. */
#pragma once

#include "lib/base/strv.h"
#include "lib/policy/limits.h"

#define POLICY_FILE_MAX (64 * KIB)
#define POLICY_CHAIN_MAX 8
#define POLICY_LIST_MAX 256             /* entries of each list, after folding */
#define POLICY_DEFAULT_ORIGIN "default" /* of a value that no file gave */

/* Values, and for each the "FILE:LINE" that gave it. */
struct traced_list {
    struct strv values, origins;
};

struct policy {
    char *name; /* the installed name, or the first file's */
    char *base; /* the nearest installed policy in the chain (itself, if installed), or NULL */
    char *description;       /* may be NULL */
    char *path, *text;       /* of the first file of the chain */
    char digest[72];         /* "sha256:" and the hash of the effective values, without origins */
    bool workspace_writable; /* "workspace": "write" or "read"; read if no file says */
    char *workspace_origin;
    char *syscalls, *syscalls_origin; /* a system call list's name; "default" if no file says */
    /* Absolute, "~/..." or relative to the workspace, as written. The last two may be patterns. */
    struct traced_list read, write, protect, hide;
    struct traced_list env;      /* NAME=VALUE; each name once */
    struct traced_list hosts;    /* "allowHosts", normalised by host_pattern_normalize */
    struct traced_list requests; /* "allowRequests", normalised by request_rule_normalize */
    struct traced_list secrets;  /* NAME=HOST,HOST; a name may come more than once */
    struct limits limits;
    char *limit_origins[LIMIT_COUNT];
    bool limit_is_own[LIMIT_COUNT]; /* set by a caller's file, not by an installed policy */
};

/* The installed policies. */
struct policy_set {
    struct policy **items;
    size_t count;
};

struct policy_file {
    const char *name, *text;
    size_t size;
};

/* Loads DIR/NAME.json from each folder; a missing folder is skipped, and a name in a later folder
 * replaces the same name in an earlier one. `trusted`: refuse files as file_load does, but not
 * those of the first folder, which is part of the installation like the program itself. */
int policy_set_load(const struct strv *folders, bool trusted, struct policy_set *ret_set,
                    struct error *err);

/* The same from texts: each file's `name` is its path, which ends in NAME.json. */
int policy_set_from_files(const struct policy_file *files, size_t count, struct policy_set *ret_set,
                          struct error *err);
const struct policy *policy_set_find(const struct policy_set *set, const char *name,
                                     struct error *err); /* NULL: EINVAL, with the nearest name */
void policy_set_done(struct policy_set *set);

/* A caller's own chain: files[i] extends files[i + 1], and the last may extend one of `set`.
 * With a NULL `set`, that one is left out, which shows what the files themselves say.
 * Touches no file. Fails with EINVAL and "NAME:LINE:COLUMN: ...". */
int policy_from_files(const struct policy_set *set, const struct policy_file *files, size_t count,
                      struct policy **ret_policy, struct error *err);

/* The `extends` of one file, or NULL. A value with a slash or ending in ".json" is a file, relative
 * to the file that names it. The caller frees it. */
int policy_file_extends(const struct policy_file *file, char **ret_extends, struct error *err);
bool policy_names_file(const char *name_or_file);

void policy_free(struct policy *policy);
