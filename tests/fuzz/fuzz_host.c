/* Whatever is accepted has one spelling, which is accepted too and covers itself. */
#include "lib/text/host.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = must(strndup((const char *)data, size));
    AUTO_FREE char *once = NULL;
    AUTO_FREE char *twice = NULL;
    struct error err;

    host_range_check(text, &err);
    if (host_pattern_normalize(text, &once, &err) < 0)
        return 0;
    if (host_pattern_normalize(once, &twice, &err) < 0 || !str_equal(once, twice) ||
        !host_pattern_covers(once, twice))
        abort();
    return 0;
}
