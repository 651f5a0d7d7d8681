/* The system calls that a jail's filter forbade, as parts of a receipt. */
#pragma once

#include "daemon/server/jails/denials.h"

#include <jansson.h>

void forbidden_calls_report(const struct denial_counts *counts, json_t *list, json_t *warnings);
