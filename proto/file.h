/* Reads a policy, a list or a configuration from disk. */
#pragma once

#include "proto/error.h"

/* Gives at most `max_size` bytes, with a NUL after them; the caller frees them. A missing file is
 * ENOENT. With `trusted`, a file is refused (EPERM) unless root owns it and only root can write. */
int file_load(const char *path, size_t max_size, bool trusted, char **ret_text, size_t *ret_size,
              struct error *err);
