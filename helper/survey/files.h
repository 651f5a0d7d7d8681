/* Git's files, as a survey reads them. No link is followed. The caller frees every string. */
#pragma once

#include "lib/path/path.h"
#include "worker/paths/mount_plan.h"

/* The extended attribute of what a jail has made. A tool can keep a file from getting it, which
 * only earns that file a mount. */
#define MADE_MARK "user.tooljail.made"

/* A lookup that fails for want of memory or descriptors, or with EIO, says nothing of the file. All
 * that follows notes such a result by files_check, and a survey that has met one fails. */
bool files_is_fault(int r);
int files_check(int r);
int files_take_fault(void);

/* These give a negative errno. stat_name alone follows links above the last name. */
int open_exact(const char *path, int flags);
int stat_name(const char *path, struct stat *ret_status);
int stat_exact(const char *path, struct stat *ret_status);

DIR *open_folder(const char *path);          /* NULL, with errno */
const struct dirent *next_name(DIR *folder); /* not "." or ".."; accepts NULL */

/* A regular file of at most `most` bytes, with a NUL added; or NULL. `ret_size` may be NULL. */
char *read_open_file(int fd, size_t most, size_t *ret_size);
char *read_exact(const char *path, size_t most, size_t *ret_size);

bool is_read_only_mount(int fd); /* accepts a negative errno */

/* Between the host's paths and those of a jail whose workspace is moved. */
char *path_in_view(const struct mount_plan *plan, const char *path);
char *path_outside(const struct mount_plan *plan, const char *path);

/* The path that a file of one line names after `prefix`, or NULL. It is NULL too if a ".." follows
 * a name, since that name could be a link. */
char *read_pointer(const struct mount_plan *plan, const char *file, const char *prefix);
char *resolve_pointer(const struct mount_plan *plan, const char *folder, const char *value);

/* The git folder that FOLDER/.git names, if that is a file. */
char *read_gitfile(const struct mount_plan *plan, const char *folder);

/* As git decides it, by the names that it has. */
bool is_git_folder(const char *path);

/* For the folder of a linked worktree, REPOSITORY/worktrees/NAME: REPOSITORY. Otherwise NULL. */
char *common_folder(const char *git_folder);
