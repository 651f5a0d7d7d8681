/* Passes on one HTTP body, and not a byte more. */
#pragma once

#include "egress/flow.h"
#include "egress/head.h"

/* Sends the flow's `out` first. With FRAMING_NONE there is no body. A malformed chunk fails the
 * flow with EBADMSG. Chunk extensions and trailers are dropped. */
void body_copy(struct flow *flow, const struct head *head, flow_step *done);
