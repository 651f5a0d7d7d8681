/* Makes a new file, link, FIFO or empty folder like the new side of a change. */
#pragma once

#include "stage/scan.h"

/* `path` is below `root`, and does not exist. Both return a negative errno on failure. */
int copy_change(const struct change *change, int root, const char *path, bool syncs);
int copy_link(int from_root, const char *from, int root, const char *path); /* a hard one */

/* Keeps the setgid bit, which is the host's business. */
int copy_folder_mode(int root, const char *path, mode_t mode);
