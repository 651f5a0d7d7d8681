/* What this host cannot hold of a budget. */
#pragma once

#include "lib/policy/config.h"

/* Adds a sentence for each such bound, which starts with `name`. */
void budget_find_unheld(const struct budget *budget, const char *name, struct strv *notices);
