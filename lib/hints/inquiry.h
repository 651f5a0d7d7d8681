/* For this folder: the search for one call's hints. */
#pragma once

#include "lib/hints/hints.h"
#include "lib/hints/line.h"
#include "lib/hints/table.h"

struct inquiry {
    const struct evidence *evidence;
    json_t *hints;
    bool has_failed, in_session;
    bool reads_shown_text; /* the stream at hand has the contents of files in it */
    char *git_folder;      /* that git has named as missing */
    bool is_described, has_layout;
    struct layout layout;
    unsigned clues; /* a bit for each that a line has given */
    unsigned said[HINT_COUNT];
    bool has_unexplained_write, has_unnamed_host;
};

const char *text_in(const json_t *object, const char *key); /* "" if there is none */
char *lower_case(const char *text, size_t size);            /* the caller frees it */
bool evidence_mentions(const struct evidence *evidence, const char *lower_text);

struct layout *inquiry_layout(struct inquiry *inquiry); /* NULL if it is not known */

/* Quotes both parts, which may be NULL. */
void inquiry_say(struct inquiry *inquiry, enum hint hint, const char *first, const char *second);

/* For a hint whose second part is the way to give a flag that `session update` takes too. */
void inquiry_say_grant(struct inquiry *inquiry, enum hint hint, const char *grant);

/* paths.c */
void inquire_into_paths(struct inquiry *inquiry, enum clue clue, const struct line *line);
void inquire_into_program(struct inquiry *inquiry, const char *name);

/* repository.c */
bool inquiry_has_gap(const struct inquiry *inquiry, const char *kind);
const char *inquiry_gap_path(const struct inquiry *inquiry);
void inquire_into_repository(struct inquiry *inquiry);
