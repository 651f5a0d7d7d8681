/* The options of `tooljail run`, which `session open`, `why`, `mcp` and `mcp-shell` share. */
#pragma once

#include "client/base/flags.h"
#include "client/base/toolchains.h"

#include <jansson.h>

struct options {
    json_t *request;     /* Run's parameters without argv and streams: absolute paths, policy files
                          * read, toolchain grants and environment added */
    json_t *fallback;    /* the same without what the toolchains added, from which options_retry
                          * starts; NULL if they added no path */
    const char *socket;  /* or NULL */
    const char *receipt; /* --receipt FILE, or NULL */
    bool stats;
    char **operands; /* what follows the options; ends with NULL */
    struct toolchains toolchains;
};

/* Takes argv[0] as the subcommand's name, and stops at the first operand. For --help it prints
 * `help` and run's options, and returns 1. `flags` may be NULL. */
int options_parse(int argc, char **argv, const struct flag *flags, const char *help,
                  struct options *ret_options, struct error *err);
void options_done(struct options *options);

/* options_parse with --session too. Beside that, a flag that describes a jail is refused, and the
 * request takes nothing from the calling process. */
int options_parse_run(int argc, char **argv, const struct flag *flags, const char *help,
                      struct options *ret_options, struct error *err);

/* After the supervisor's answer `r`: a request with fewer automatic grants, borrowed, or NULL if
 * there is nothing more to try. */
json_t *options_retry(struct options *options, struct link *link, int r);

/* The same for Run and OpenSession, whose refusals are counted: it gives up if the request would
 * be refused without any automatic grant too. */
json_t *options_retry_work(struct options *options, struct link *link, int r);

/* Says on stderr where the request that was tried last differs from the caller's surroundings. */
void options_tell(const struct options *options);

/* In place of both, for requests that are sent later: fits `request` to the ceiling, and tells. */
void options_settle(struct options *options, struct link *link);

/* The member `key` of `object`, borrowed; `make` (json_array or json_object) adds it if missing. */
json_t *options_member(json_t *object, const char *key, json_t *(*make)(void));

/* Whether a flag or one of the caller's policy files has set a variable. */
bool options_sets_variable(const json_t *request, const char *name);

/* Sets a variable, unless `value` is NULL or it is set already. */
void options_default_variable(json_t *request, const char *name, const char *value);

/* The caller frees it. NULL, with `err` set, if the current folder is gone. */
char *options_absolute_path(const char *path, struct error *err);
