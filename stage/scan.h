/* Finds how a stage differs from its workspace. It looks only where the layers have something. */
#pragma once

#include "stage/guards/guards.h"
#include "stage/layers.h"
#include "stage/seen.h"

#define CHANGES_MAX 2000000
#define CHANGE_PATH_MAX 4000
#define LANDED_MODE(mode) ((mode) & (S_ISDIR(mode) ? 01777 : 0777)) /* no setuid or setgid */

/* These numbers are stored. */
enum change_kind { UNCHANGED, ADDED, MODIFIED, DELETED };

/* One side of a change. Its mode is 0 if nothing is there. */
struct side {
    uint32_t mode, links;
    uint64_t device, inode;
    int64_t size, modified_nsec, changed_nsec;
};

struct change {
    char *path;
    enum change_kind kind;
    struct side old, new;
    int level;    /* where the new side is */
    char *source; /* and by which path, if that is not `path` */
    size_t end;   /* the index after all that is below it */
    struct sighting sighting;
    bool is_level;  /* both sides are the same */
    bool is_listed; /* a folder is not, if something in it is */
    bool is_protected, is_firm, is_conflict;
    bool is_secret;    /* the host has a hidden file here */
    bool holds_secret; /* or below it */
    bool is_held;      /* by a commit */
};

/* Each folder comes before what is in it. Paths that the layers have and that are the same on the
 * host are there too, as UNCHANGED. */
struct scan {
    struct change *items;
    size_t count;
    struct seen seen; /* as it was before */
    struct guards guards;
};

#define AUTO_SCAN __attribute__((cleanup(scan_done)))

int scan_make(struct scan *scan, struct error *err);       /* scan_done is needed in either case */
int scan_save(const struct scan *scan, struct error *err); /* as the next `seen` */
void scan_done(struct scan *scan);

const char *change_source(const struct change *change);
struct side side_of(const struct stat *status);
