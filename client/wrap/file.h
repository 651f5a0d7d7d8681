/* An MCP client's settings file. It is changed by splices, so that all else keeps its bytes. */
#pragma once

#include "lib/base/strv.h"
#include "lib/policy/document.h"

#define BACKUP_SUFFIX ".tooljail-backup"

struct splice {
    size_t at, size;
    char *text;
};

struct settings {
    char *path, *real; /* absolute; `real` is NULL for a pipe */
    char *text;
    size_t size;
    size_t mark; /* the length of its byte-order mark, after which all offsets count */
    char *bare;  /* the text after that, with its comments blanked out */
    struct document document;
    struct splice *splices;
    size_t splice_count;
};

/* `settings` starts zeroed and must not move. settings_done is always needed. */
int settings_load(struct settings *settings, const char *name, struct error *err);
void settings_done(struct settings *settings);

/* Takes `text`. Splices may come in any order, but must not overlap. */
void settings_splice(struct settings *settings, size_t at, size_t size, char *text);

/* The text with all splices. The caller frees it. */
char *settings_result(struct settings *settings);

/* Replaces the file that the name leads to, after a backup. The caller frees the backup's name. */
int settings_save(const struct settings *settings, const char *text, char **ret_backup,
                  struct error *err);
