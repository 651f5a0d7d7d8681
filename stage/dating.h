/* Tells what the host has done from what a tool has. The workspace is no snapshot, so this rests on
 * the host's times and inodes, and on the notes of earlier counts. `before` may be NULL. */
#pragma once

#include "stage/scan.h"

/* A folder that is being compared. */
struct folder {
    const char *path;
    const struct node *staged; /* it has no origins unless the stage has a folder here */
    int host_fd;               /* or -1 */
    int64_t covers_nsec;
    bool is_new;      /* see struct sighting */
    bool is_moved_in; /* the host's has come since the stage last looked, with files of any age */
};

bool dating_is_mere_copy(const struct change *change, const struct sighting *before);

/* Fills in the change's sighting, and whether it is a conflict. */
void dating_note(const struct scan *scan, const struct folder *parent,
                 const struct sighting *before, bool shows_host, struct change *change);

bool dating_is_moved_in(const struct scan *scan, const struct folder *parent,
                        const struct change *change);
