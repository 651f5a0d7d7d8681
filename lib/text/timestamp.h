/* RFC 3339 times, as microseconds since 1970. libc only. */
#pragma once

#include "lib/base/util.h"

struct timestamp_text {
    char text[40];
};
struct timestamp_text timestamp_format(uint64_t usec); /* UTC, with six decimals */

/* Times before 1970 give 0. */
bool timestamp_parse(const char *text, uint64_t *ret_usec);
