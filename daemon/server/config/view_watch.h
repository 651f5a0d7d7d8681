/* Tells when the host creates, removes or replaces an entry of the base view, or a folder above
 * one. A mount keeps showing the old file after a package has replaced it. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/strv.h"

struct view_watch {
    struct strv patterns; /* a watch's number, a slash, and a pattern for the names in its folder */
    int newest;           /* the highest number of its watches */
};

/* Watches the folders above each entry with the inotify instance `fd`. It is for the loader. */
int view_watch_add(int fd, const struct strv *view, struct view_watch *watch, struct error *err);

/* Reads the waiting events, and says whether one may concern the view. */
bool view_watch_read(int fd, const struct view_watch *watch);
