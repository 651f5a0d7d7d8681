/* Decides what of a tool's configuration the host's git may see. `worktree` is the one value that
 * core.worktree may be given, and then has to keep; or NULL. `held` gets each key that is kept
 * back, once, in a form that is fit for a log. */
#pragma once

#include "helper/git/config.h"

/* The host's text with the harmless changes between `before` and `after`, and otherwise as it was,
 * comments too. No byte of `after` is copied unread. NULL if one of the three cannot be read, or if
 * the result would be too large. The caller frees it. */
char *git_config_merge(const char *host, const char *before, const char *after,
                       const char *worktree, struct strv *held);

/* NULL if this file of a tool's may stay as it is. Otherwise a new text with its harmless entries,
 * which the caller frees; `held` stays empty if only its form was at fault. */
char *git_config_sift(const char *text, size_t size, const char *worktree, struct strv *held);
