/* Sentences that say what a jail probably stood in the way of, and what helps. They may rest on a
 * tool's output, so nothing may be decided by them. */
#pragma once

#include "lib/hints/advice.h"
#include "lib/hints/excerpt.h"
#include "lib/hints/layout.h"

#include <jansson.h>

#define HINTS_MAX 8
#define HINT_WORDS_MAX (16 * KIB)

struct evidence {
    const json_t *receipt;
    const json_t *repository_gap; /* as on the wire; may be NULL */
    bool ended_others;
    char *const *argv; /* may be NULL; HINT_WORDS_MAX bytes of it are searched */
    const struct excerpt *out, *err;
    bool is_mixed; /* `out` has stderr in it too */

    /* Called at most once, and only if a hint needs it. False if the jail's rules are not known. */
    bool (*describe)(void *data, struct layout *layout);

    /* Both NULL, unless the host's files can be looked at. The second gives a sentence to free if
     * the host has a program that the jail lacks, and otherwise NULL. */
    const struct host_files *host;
    char *(*explain_program)(void *data, const char *name);
    void *data;
};

/* An array of at most HINTS_MAX different strings. */
json_t *hints_find(const struct evidence *evidence);

/* Adds the supervisor's hints `given`, each as a look at the host's files leaves it. */
void hints_add_checked(json_t *hints, const json_t *given, const struct host_files *host,
                       bool in_session);

/* Takes `sentence`, which may be NULL, and adds it if it is new and there is room. */
void hints_add(json_t *hints, char *sentence);
