/* Makes the toolchains on the caller's PATH work in a jail. */
#pragma once

#include <jansson.h>

/* Adds read-only grants, PATH and variables to Run's parameters, without changing a variable that
 * they or their policy files set. If it added grants, it returns a new request without them. */
json_t *toolchains_add(json_t *request);
