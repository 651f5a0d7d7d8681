/* Puts secrets' values into a request, in place of their placeholders. */
#pragma once

#include "egress/head.h"
#include "egress/server.h"

#define SWAPS_MAX 16 /* in one request; any further placeholder stays */

/* Only in its fields, only for secrets of its target, and counts the uses. What a response could
 * repeat beside the values themselves goes into `echoes`. */
void swap_into_request(struct server *server, struct head *request, struct needles *echoes);
