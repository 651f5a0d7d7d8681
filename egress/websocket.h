/* An opened connection after the host has agreed to a WebSocket. */
#pragma once

#include "egress/connection.h"

/* Sends down.out first, and frees the connection in the end. If `down` has a scrub, the host's
 * frames go through it one by one. */
void websocket_start(struct connection *connection);
