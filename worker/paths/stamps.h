/* What a survey has seen of each file that it rests on. While all of that holds, another survey
 * would find the same, and this mostly takes one lookup a file to show. */
#pragma once

#include "lib/base/pack.h"

enum stamp_kind {
    STAMP_TIME,       /* it has not changed at all */
    STAMP_HOSTS_TIME, /* the same, of a file that a jail lacks or covers */
    STAMP_HOSTS_FILE, /* such a one is the same file, or still missing */
    /* A folder may have changed if it keeps its mode, and the STAMP_NAMEs after it hold. */
    STAMP_LEAF,
    STAMP_BRANCH, /* and it has as many folders as before, which have stamps of their own */
    STAMP_NAME,   /* it is the same file, or still missing */
};

struct stamps_view {
    int root_fd;
    bool is_jail;
    const char *from, *to; /* the workspace's path in the stamps, and in this view; or NULL */
};

/* Call it before looking at `path`. Returns what lstat does, as a negative errno. */
int stamps_take(struct pack *stamps, enum stamp_kind kind, const char *path,
                struct stat *ret_status);

/* The same for a folder that is stamped only once this way, and so can be watched. */
int stamps_take_folder(struct pack *stamps, enum stamp_kind kind, const char *path,
                       struct stat *ret_status);

/* Whether all hold. Unless it is NULL, the flag is set if no name in the workspace's top folder has
 * changed either. `watch_fd` may be -1, and is of no more use after false. */
bool stamps_hold(const struct pack *stamps, struct stamps_view view, int watch_fd,
                 bool *ret_is_untouched);

/* An inotify descriptor, with which stamps_hold looks only at those of the workspace's folders in
 * which something has happened. `view` is the process's own. It is -1 if that does not work or pay.
 * Closing it takes milliseconds. */
int stamps_watch(const struct pack *stamps, struct stamps_view view);

/* The change time of an open file; negative if another change might leave it as it is. */
int64_t stamps_time_of(int fd);
