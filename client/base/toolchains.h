/* Makes a jail run what its caller would: the programs on PATH, with their package caches and the
 * caller's time zone, locale and certificates. No addition may make a call fail, so a request that
 * is refused is followed by one with fewer. */
#pragma once

#include "client/base/link.h"

enum toolchains_step { WITH_ALL, WITHIN_CEILING, WITHOUT_CACHES, WITHOUT_GRANTS };

struct toolchains {
    char *const *command; /* borrowed; empty if the jail is for any command */
    enum toolchains_step step;
    json_t *bare;      /* the request without any addition */
    json_t *latest;    /* the request of that step */
    char *notice;      /* what the caller must be told if that one is used, or NULL */
    bool only_missing; /* that is only of programs which will not be found */
};

/* Adds grants, caches and variables to Run's parameters, without changing a variable that they or
 * their policy files set. If it added paths, it returns the request as it was. */
json_t *toolchains_add(struct toolchains *toolchains, json_t *request, char *const *command);

/* The request to try next, borrowed, or NULL. `bare` is what toolchains_add returned. Without a
 * `link`, the ceiling is not known. */
json_t *toolchains_next(struct toolchains *toolchains, json_t *bare, struct link *link);

/* For a caller that cannot try again: the request that fits the ceiling and the policy. */
json_t *toolchains_fit(struct toolchains *toolchains, json_t *bare, struct link *link);

/* The same for each of many calls, since what one survey has found does not last. `plan` is what
 * Explain says of `request`, which gets the additions. The caller frees the notice. */
char *toolchains_add_within(json_t *request, const json_t *plan, char *const *command);

void toolchains_done(struct toolchains *toolchains);
