/* A policy as one file that extends nothing, for a caller who may not see what it extends. */
#pragma once

#include "lib/policy/policy.h"

/* One line of JSON, with the same effective values and digest. The caller frees it. */
char *policy_flatten(const struct policy *policy);
