/* Admits a connection and tells the protocols apart by its first byte. */
#pragma once

#include "egress/server.h"

/* Takes `fd`, which does not block. */
void accept_connection(struct server *server, int fd);
