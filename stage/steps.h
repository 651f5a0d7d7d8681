/* The steps by which a commit changes the host. They are stored before the first new file is
 * written, and each can be taken twice. */
#pragma once

#include "stage/scan.h"

#define STAGE_PREPARING "preparing" /* the note that becomes STAGE_APPLYING */
#define FEW_STEPS 64                /* these are flushed one by one, more by their file system */

struct step {
    char *path;
    char *fresh; /* the new side, beside `path` under a name of its own; "" if it needs none */
    struct side old, new;
    bool is_protected;
};

/* What is in a folder comes before it. */
struct steps {
    struct step *items;
    size_t count;
    uint64_t applied;   /* the changes that they stand for */
    bool leans_on_host; /* a renamed folder's files come from where other steps remove them */
};

#define AUTO_STEPS __attribute__((cleanup(steps_done)))

void steps_add(struct steps *steps, const struct change *change, const char *fresh);
void steps_done(struct steps *steps);

int steps_save(const struct steps *steps, struct error *err);             /* as STAGE_PREPARING */
int steps_load(struct steps *steps, const char *name, struct error *err); /* ENOENT if none */
int steps_parse(struct steps *steps, const char *bytes, size_t size);     /* EBADMSG */

enum step_state {
    STEP_DUE,
    STEP_DONE,
    STEP_CONFLICT, /* the host has changed its path */
    STEP_LOST,     /* someone has removed its new side */
};

/* Returns one of these, or a negative errno; and gives what the host has at its path. */
int step_check(const struct step *step, struct side *ret_now);

int steps_flush(const struct steps *steps, struct error *err); /* the folders that they are in */
int steps_take(const struct steps *steps, struct error *err);

/* Removes their new sides from the host, and then the note `name`. */
int steps_abandon(const struct steps *steps, const char *name, struct error *err);
