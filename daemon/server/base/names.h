/* Finds what a caller has given an id: a command, a session, kept output. */
#pragma once

#include "lib/base/util.h"

/* The first member of what it names. */
struct name {
    uid_t uid;
    const char *id;
};

/* `tree` starts as NULL. */
void names_add(void **tree, struct name *name);
void names_remove(void **tree, struct name *name);
void *names_find(void *const *tree, uid_t uid, const char *id);

/* Writes `chosen`, or a new id if that is NULL. */
void name_choose_id(const char *chosen, char *id, size_t size);
