/* What each path of a stage was when its changes were last counted, and since when the stage has
 * had its own version.
 *
 * It is stored as these records, in the host's byte order, sorted by key. */
#pragma once

#include "lib/base/error.h"

#define NEVER INT64_MAX

struct sighting {
    uint8_t key[16];      /* of the path's SHA-256 */
    int64_t since_nsec;   /* the stage's version has all that the host did before */
    int64_t covers_nsec;  /* since when the host's folder has not shown through; or NEVER */
    int64_t changed_nsec; /* of the stage's file */
    uint64_t inode, old_inode;
    uint32_t old_mode, new_mode;
    uint8_t change, is_listed, is_protected;
    uint8_t is_stale; /* the host has put another file there, whose times need not show it */
    uint8_t is_new;   /* a folder that the host lacked when the stage made it */
    uint8_t unused[3];
};

struct seen {
    struct sighting *items;
    size_t count;
    int64_t opened_nsec; /* for a path that it lacks */
};

int seen_load(struct seen *seen, struct error *err);
int seen_save(struct seen *seen, struct error *err); /* sorts it */
void seen_key(const char *path, uint8_t ret_key[16]);
const struct sighting *seen_find(const struct seen *seen, const uint8_t key[16]);

int64_t nsec_of(struct timespec time);
