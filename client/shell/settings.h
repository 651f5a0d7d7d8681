/* The options file: the flags of `tooljail session open`, as they would be typed. */
#pragma once

#include "client/base/options.h"

#define SETTINGS_VARIABLE "TOOLJAIL_SHELL_OPTIONS"

struct settings {
    char *path;             /* absolute; the default one need not exist */
    struct strv words;      /* which `options` and `idle` point into */
    struct options options; /* see settings_complete */
    const char *idle;       /* --idle-timeout, or NULL */
    bool no_toolchains;
    char **argv;
};

/* settings_done is needed whether it fails or not. */
int settings_load(struct settings *settings, struct error *err);
void settings_done(struct settings *settings);

/* Adds what only a new jail needs: the protection of instructions.h, and the toolchains, whose
 * survey is slow. `plan` is Explain's reply for the request as it is. */
int settings_complete(struct settings *settings, struct link *link, const json_t *plan,
                      struct error *err);

/* An absolute path: the variable's value, or else `below_home` in the caller's home folder. The
 * caller frees it. NULL, with `err` set, if there is neither. */
char *settings_place(const char *variable, const char *below_home, struct error *err);
