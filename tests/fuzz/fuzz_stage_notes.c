/* A stage's guards and the steps of a commit, as the clerk reads them. */

#include "stage/guards/guards.h"
#include "stage/steps.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_STEPS struct steps steps;
    struct guards guards;

    steps_parse(&steps, (const char *)data, size);
    guards_parse(&guards, (const char *)data, size);
    STRV_FOREACH (path, &guards.hidden)
        if (!guards_hide(&guards, *path))
            abort();
    STRV_FOREACH (path, &guards.firm)
        if (!guards_are_firm(&guards, *path))
            abort();
    STRV_FOREACH (path, &guards.protected)
        if (!guards_protect(&guards, *path, 0, S_IFREG))
            abort();
    guards_done(&guards);
    return 0;
}
