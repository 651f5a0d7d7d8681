/* Whatever is a valid limit is printed in a form that is valid too. */
#include "lib/policy/limits.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = must(strndup(size ? (const char *)data : "", size));
    struct error err;

    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        int64_t value = 0;
        if (limit_parse(limit, text, &value, &err) < 0 || value == LIMIT_CEILING)
            continue;
        struct unit_text shown = unit_format(limit_infos[limit].unit, value);
        if (limit_parse(limit, shown.text, &value, &err) < 0)
            abort();
    }
    return 0;
}
