/* What a call did and cost, from the kernel's counters and pid 1's report, never from the tool. */
#pragma once

#include "daemon/server/commands/command.h"

/* Both have the sizes of the output but none of it. */
json_t *receipt_make(struct call *call);
json_t *receipt_if_crashed(const struct call *call);

json_t *receipt_limits(const struct limits *limits);
