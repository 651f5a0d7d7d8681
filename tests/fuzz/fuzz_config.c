#include "lib/policy/config.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct config *config = NULL;
    struct error err;

    if (config_parse("c.json", (const char *)data, size, &config, &err) < 0) {
        if (!str_starts(err.message, "c.json:"))
            abort();
        return 0;
    }
    if (!config_ceiling(config, 0, 0, NULL, 0))
        abort();
    config_free(config);
    return 0;
}
