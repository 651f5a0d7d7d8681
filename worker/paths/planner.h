/* What the three stages of a survey share: grants (survey_grants.c), then protected and hidden
 * paths (survey_guards.c), then the order of the mounts (survey.c). */
#pragma once

#include "proto/survey.h"

/* A grant as it was resolved, before it becomes a place. */
struct grant {
    const struct rule *rule;
    int result;
    struct found at;
    struct strv links;
    bool writable, skipped;
};

struct surveyor {
    const struct plan *plan;
    int root_fd;
    struct survey *survey;
    struct error *err;
    struct grant *grants;
    size_t grant_count;

    struct strv roots;       /* the ceiling's, for reading or writing */
    struct strv written;     /* the grants that calls write to, and a read-only workspace */
    struct strv granted;     /* all grants */
    struct strv known_links; /* that the grants were named through: every jail gets a copy */
    struct strv passed;      /* the folders that the way to a guarded path leaves by ".." */
    int64_t steps_left;
};

int survey_add_grants(struct surveyor *s);
int survey_add_guards(struct surveyor *s);

/* Adds a copy of `place` for `path`, which has no links. */
int surveyor_add_place(struct surveyor *s, struct place place, const char *path);

/* Refuses the call for a lookup of `path` that failed with `r`. */
int surveyor_refuse(struct surveyor *s, const struct rule *rule, const char *path, int r);
