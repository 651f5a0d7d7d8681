/* Sizes, times and rates as people write them. libc only. */
#pragma once

#include "lib/base/error.h"

enum unit { UNIT_COUNT, UNIT_BYTES, UNIT_USEC, UNIT_PERCENT };

/* Fails with EINVAL and a message that quotes `text` and shows a right form. */
int unit_parse(enum unit unit, const char *text, int64_t *ret_value, struct error *err);

/* Short and rounded ("1.5G", "90s", "150%"); unit_parse reads it back. */
struct unit_text {
    char text[32];
};
struct unit_text unit_format(enum unit unit, int64_t value);
