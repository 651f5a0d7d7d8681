/* A tunnel to a host that has a secret or request rules. It ends in the proxy, which reads the
 * requests in it, with or without TLS. */
#pragma once

#include "egress/connection.h"

/* Returns false, having done nothing, if a mere tunnel will do. Otherwise the caller adds its
 * protocol's word of success to down.out. */
bool opening_start(struct connection *connection, const struct host *target);
