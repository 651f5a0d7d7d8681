/* Reads a mountinfo file of /proc, one mount at a time. A line may have any length. */
#pragma once

#include "lib/base/util.h"

struct mountinfo {
    FILE *file;
    char *line;
    size_t size;

    /* The mount that was read last. */
    uint64_t id;
    char *point, *type;
    bool unbindable;
};

#define AUTO_MOUNTINFO __attribute__((cleanup(mountinfo_done)))

/* Both return a negative errno on failure. mountinfo_next returns 1 for a mount and 0 at the end.
 */
int mountinfo_open(struct mountinfo *mounts, int dir_fd, const char *path);
int mountinfo_next(struct mountinfo *mounts);
void mountinfo_done(struct mountinfo *mounts);
