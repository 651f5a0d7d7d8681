/* Reads a policy, a list or a configuration from disk. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/strv.h"

/* Gives at most `max_size` bytes, with a NUL after them; the caller frees them. A missing file is
 * ENOENT. With `trusted`, a file is refused (EPERM) unless root owns it and only root can write. */
int file_load(const char *path, size_t max_size, bool trusted, char **ret_text, size_t *ret_size,
              struct error *err);

/* From now on, this process's own user counts as root does, and so does its group. */
void file_trust_own(void);

/* Adds the NAME of each FOLDER/NAME`suffix` to `names`, in order, hidden files left out. A missing
 * folder has none. With `trusted`, the folder is held to the same rule as a file. */
int file_list(const char *folder, const char *suffix, bool trusted, struct strv *names,
              struct error *err);
