/* The mount API as the template and the jail use it. All return a negative errno on failure. */
#pragma once

#include "lib/base/util.h"

#include <sys/mount.h>

/* A detached tmpfs for mount points, and a detached copy of the mounts at `path`. The copy gains
 * `attributes`, follows no later change of the original, and is id-mapped unless `userns_fd` is -1.
 */
int mounts_new_tmpfs(void);
int mounts_clone(int dir_fd, const char *path, uint64_t attributes, int userns_fd);

int mounts_new_proc(void); /* detached, for the pid namespace of this process */

/* Attaches a detached mount. An empty `path` means `dir_fd` itself. */
int mounts_attach(int tree_fd, int dir_fd, const char *path);

/* Makes an empty folder or file to mount on, or a link to `target` if that is not NULL.
 * mounts_make_path makes the parents too, accepts what is there already, and follows no link. */
int mounts_make(int dir_fd, const char *name, bool folder, const char *target);
int mounts_make_path(int dir_fd, const char *path, bool folder, const char *target);

int mounts_make_file(int dir_fd, const char *name, const char *text);
int mounts_make_read_only(const char *path, bool recursive);
