/* Splits text into words as a shell would, with quotes, backslashes and comments. Only a leading ~
 * is expanded. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/strv.h"

struct words_reader {
    const char *at;
    unsigned line; /* of `at`, from 1 */
};

/* Adds the words of the next line, and of those that a backslash joins to it. */
int words_read_line(struct words_reader *reader, struct strv *words, struct error *err);
