/* Whether one of git's files, made by a tool, can stay: the host's git would run nothing for it. */
#pragma once

#include "worker/paths/findings.h"
#include "worker/paths/mount_plan.h"

bool finding_is_harmless(const struct mount_plan *plan, enum finding_kind kind, const char *path);

/* The value of core.worktree in the text of the file at `path`, if it names the checkout that uses
 * this git folder. Otherwise NULL. The caller frees it. */
char *used_worktree(const struct mount_plan *plan, const char *path, const char *text);

/* The same for a value that a tool has set, which only a submodule needs. */
char *harmless_worktree(const struct mount_plan *plan, const char *path, const char *text);
