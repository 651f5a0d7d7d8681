/* Passes on one HTTP body, and not a byte more. */
#pragma once

#include "egress/flow.h"
#include "egress/head.h"

/* Sends the flow's `out` first. With FRAMING_NONE a request has no body, and a response's lasts to
 * the end of the input. A malformed chunk fails the flow with EBADMSG. Chunk extensions and
 * trailers are dropped. `sent` is the framing that the next hop expects: the head's, unless the
 * flow has a scrub. */
void body_copy(struct flow *flow, const struct head *head, enum framing sent, flow_step *done);
