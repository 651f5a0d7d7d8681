/* What `tooljail why` finds out. why.c asks and prints; why_path.c looks at the files, and
 * why_network.c at hosts and requests. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/strv.h"

#include <jansson.h>

/* All strings are owned, and all but `target` and `reason` may be NULL. */
struct answer {
    enum { WHY_PATH, WHY_HOST, WHY_REQUEST } subject;
    char *target;
    char *in_jail; /* its path there, if --workspace-at or --cache makes that another */
    bool read,
        write; /* of the host's file or its layer; for one that is missing, as if it were made */
    bool exists;
    bool own;            /* the jail has a file or folder of its own at this path */
    bool reach, allowed; /* the host, and the request */
    struct strv secrets; /* the names of those whose values the proxy would send */
    const char *layer; /* not owned: "stage", "discard" or "cache", if one takes what is written */
    bool held;         /* a commit holds it back */
    char *kind, *rule, *origin; /* of the rule that decides */
    char *reason, *change;
};

/* `explained` is Explain's reply to `request`, and `path` is the host's and absolute. Fails if Run
 * would refuse the grants. */
int why_path(const json_t *request, const json_t *explained, const char *path,
             struct answer *answer, struct error *err);

/* A NULL `kind` leaves the answer without one. */
void answer_set_rule(struct answer *answer, const char *kind, const char *rule, const char *origin);

/* The string `key` of `object`, or "". */
const char *why_text(const json_t *object, const char *key);
