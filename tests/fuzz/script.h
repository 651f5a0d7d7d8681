/* For fuzzers whose input is a conversation, with a message a line. */
#pragma once

#include "tests/fuzz/fuzz.h"

#include <jansson.h>

/* Most mutations only break a message's syntax, for which there are quicker fuzzers. So a script is
 * not acted out if a brace among the first two bytes of a line starts no JSON. Broken messages can
 * stand further in, after blanks. */
static inline bool is_worth_acting(struct unpack script)
{
    while (script.left > 0) {
        struct unpack line = next_line(&script);
        const char *brace = memchr(line.at, '{', MIN(line.left, 2));
        size_t size = brace ? line.left - (size_t)(brace - line.at) : 0;
        json_auto_t *message = brace ? json_loadb(brace, size, JSON_ALLOW_NUL, NULL) : NULL;

        if (brace && !message)
            return false;
    }
    return true;
}
