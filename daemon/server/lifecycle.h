/* Reloading and stopping, and telling systemd how things stand. */
#pragma once

#include "lib/base/error.h"

struct sources {
    const char *config_path;
    bool config_optional;
    int64_t max_running; /* overrides the configuration unless 0 */
};

/* Loads the settings for the first time. `sources` is kept for reloads. */
int lifecycle_load(const struct sources *sources, struct error *err);

/* Logs what settings_review.h finds, and returns the number of faults. */
size_t lifecycle_review(void);

/* Serves until told to stop, and until every call has its receipt. */
void lifecycle_run(void);
