/* What the files of this folder share, beyond their headers. */
#pragma once

#include "helper/git/config.h"

#include <string.h>

struct git_section {
    char *name;        /* a key without its last dot and name */
    size_t begin, end; /* of the header, with its brackets */
    size_t first;      /* the index of the entry that comes next */
};

struct git_sections {
    struct git_section *items;
    size_t count;
};

/* git_config_parse, which also keeps the headers. */
int git_config_scan(const char *text, size_t size, struct git_config *config,
                    struct git_sections *sections);
void git_sections_done(struct git_sections *sections);

/* The two lines of git_config_print. */
void git_print_header(FILE *out, const char *key);
void git_print_entry(FILE *out, const char *key, const char *value);

/* `*previous` is the key that was last printed with its header. */
void git_print_in_section(FILE *out, const struct git_entry *entry, const char **previous);
void git_print_finish(FILE *out); /* closes a stream in memory */

/* Whether the key is harmless with some value. */
bool git_key_is_listed(const char *key);
bool git_entry_is_allowed(const struct git_entry *entry, const char *worktree); /* see merge.h */

void git_held_add(struct strv *held, const char *key);
void git_held_drop_repeats(struct strv *held);

static inline size_t git_section_length(const char *key)
{
    return (size_t)(strrchr(key, '.') - key);
}

static inline bool git_is_control(char c)
{
    return (unsigned char)c < ' ' || c == 0x7f;
}
