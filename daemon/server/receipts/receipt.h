/* What a call did and cost, from the kernel's counters and pid 1's report, never from the tool. */
#pragma once

#include "daemon/server/receipts/result.h"

#include <jansson.h>

/* All have the sizes of the output but none of it, and share no value with `labels`. */
json_t *receipt_make(const struct result *result, const json_t *labels);
json_t *receipt_if_crashed(const struct result *result, const json_t *labels);
json_t *receipt_so_far(const struct result *result,
                       const json_t *labels); /* likewise, with usage */

json_t *receipt_usage(const struct result *result, bool measured);
json_t *receipt_limits(const struct limits *limits);

/* Once the receipt log has taken it, or has failed to: counts it, and tells the journal. */
void receipt_publish(json_t *receipt, const struct error *log_fault);
