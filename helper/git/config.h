/* The text of one of git's configuration files. Nothing here opens a file. */
#pragma once

#include "lib/base/strv.h"

#define GIT_CONFIG_MAX MIB
#define AUTO_GIT_CONFIG __attribute__((cleanup(git_config_done)))

struct git_entry {
    char *key;         /* as `git config --list` spells it: only a subsection keeps its case */
    char *value;       /* NULL if the key stands alone, which means true */
    size_t begin, end; /* of its text */
};

struct git_config {
    struct git_entry *entries;
    size_t count;
};

/* Reads it as git does, but follows no include. After EINVAL, `config` has the entries before the
 * mistake. git_config_done is needed in either case. */
int git_config_parse(const char *text, size_t size, struct git_config *config);
void git_config_done(struct git_config *config);

/* The last value of `key`, or NULL. */
const char *git_config_get(const struct git_config *config, const char *key);

/* Writes a section that holds this one entry. */
void git_config_print(FILE *out, const char *key, const char *value);
