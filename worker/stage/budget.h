/* Holds a new stage against the budgets, by the names and images in the store. */
#pragma once

#include "worker/base/jail.h"

/* Needs the store's lock. Gives the size of the stage's image, or 0 if it needs none. */
int budget_admit(const struct jail *jail, uint64_t *ret_bytes, struct error *err);

bool budget_bounds_disk(const struct stage_spec *spec);
