/* A stage: how it is named and stored, and what a worker and its clerk say to each other.
 *
 * Stages are stored data. docs/stages.md describes format 1, and a change to it takes a new
 * STAGE_FORMAT and a migration. */
#pragma once

#include "lib/base/util.h"

#include <limits.h>

#define STAGE_FORMAT "tooljail stage 1"
#define STAGE_NAME_MAX 64
#define CHECKPOINTS_MAX 100
#define BUDGET_LEVELS 3 /* tenant, caller, host */

/* In a stage's folder, which is root's. */
#define STAGE_INFO "info" /* strings that end in NUL: the format, the workspace, then guards */
#define STAGE_INFO_MAX (4 * MIB)
#define STAGE_IMAGE "image" /* holds the layers, if the stage has a size */
#define STAGE_DATA "data"   /* the owner's: the notes below, and without an image the layers */

/* Notes. The layers are folders named 0, 1, ..., of which the last is written to. */
#define STAGE_OPENED                                                                               \
    "opened"              /* modified when the first use began that STAGE_SEEN does not cover      \
                           */
#define STAGE_SEEN "seen" /* stage/seen.h; with "-NUMBER", as of that checkpoint */
#define STAGE_APPLYING "applying" /* the steps of a commit that has begun to change the host */

/* The first letter of a guard. A path, relative to the workspace, follows it. */
enum stage_guard {
    GUARD_ANYWHERE = 'a', /* protected, in any folder */
    GUARD_PROTECTED = 'p',
    GUARD_FIRM = 'f', /* no commit may change it */
    GUARD_HIDDEN = 'h',
};

/* Those after STAGE_USE are chores: a worker builds no jail for them, and runs the clerk. */
enum stage_verb {
    STAGE_NONE,
    STAGE_USE,
    STAGE_DIFF,
    STAGE_PATCH,
    STAGE_COMMIT,
    STAGE_CHECKPOINT,
    STAGE_ROLLBACK,
    STAGE_DISCARD,
    STAGE_LIST,
    STAGE_SWEEP,
    STAGE_VERBS,
};

struct stage_spec {
    uint32_t verb;
    uint32_t owner_uid; /* only root may name another's */
    struct stage_budget {
        int64_t stages, disk_bytes; /* 0: no bound */
    } budgets[BUDGET_LEVELS];
    char tenant[STAGE_NAME_MAX + 1]; /* for STAGE_LIST, "" is all */
    char name[STAGE_NAME_MAX + 1];   /* for STAGE_USE, "" is one that is thrown away */
};

/* Whether it can name a tenant or a stage. Either becomes part of a file's name. */
bool stage_name_is_valid(const char *name);

enum stage_counted { COUNT_NONE, COUNT_PENDING, COUNT_DONE };

/* The paths that one call has changed, and all that its stage then holds. */
struct stage_counts {
    uint32_t state;
    uint32_t added, modified, deleted, protected, pending;
};

/* `tooljail-stage VERB` starts with these; one that the verb does not need is /dev/null. It reads
 * a request as JSON from 0, and writes replies to 1, one JSON object a line. But `count` writes a
 * struct stage_counts, and `list` reads struct stage_entry. */
enum {
    CLERK_MARKS_FD = 3,
    CLERK_INFO_FD,
    CLERK_NOTES_FD,
    CLERK_LAYERS_FD,
    CLERK_HOST_FD, /* the workspace */
    CLERK_FDS,
};

#define CLERK_REPLY_MAX (16 * MIB)

struct stage_entry {
    uint32_t owner_uid, checkpoints, is_in_use;
    uint64_t used_usec, disk_bytes;
    char tenant[STAGE_NAME_MAX + 1], name[STAGE_NAME_MAX + 1];
    char workspace[PATH_MAX];
};

/* The overlay's marks take a capability to read. The clerk sends a message with a layer's folder,
 * and the answer has one of these types. */
enum mark {
    MARK_NONE,
    MARK_OPAQUE,  /* nothing below shows through it */
    MARK_RENAMED, /* the body is its old name, or its old path from "/" */
    MARK_UNREADABLE,
};
