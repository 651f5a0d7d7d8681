/* Gets a connection its leg to a host: dialled, through the upstream proxy if there is one, and
 * with verified TLS for HTTPS. Connections are counted here. */
#pragma once

#include "egress/connection.h"

#define GREET_SECONDS 15 /* for the upstream proxy's answer and the TLS handshake together */

/* In `dialed`, either host.fd is open or it is -1 and dial.error says why. For plain HTTP, the leg
 * may lead to the upstream proxy itself. */
void reach_host(struct connection *connection, const struct host *target, enum purpose purpose,
                connection_step *dialed);
