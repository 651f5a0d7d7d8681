/* Sends a request that is allowed to the host that has been reached, and brings its response back.
 */
#pragma once

#include "egress/connection.h"

/* Ends in http_next, unless the connection ends or becomes a WebSocket. */
void exchange_start(struct connection *connection);
