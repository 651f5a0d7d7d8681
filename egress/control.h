/* Hears the supervisor: a session's new grants, and the order to stop. */
#pragma once

#include "egress/server.h"

/* Takes the grants and leaves them empty. A secret without a value keeps the one that it had. */
void control_set_grants(struct server *server, struct grants *grants);

int control_listen(struct server *server, struct error *err);

/* Before each decision. The supervisor does not wait for the proxy, so a change that it has
 * confirmed may still lie in the socket. Connections that it forbids end later, from the loop. */
void control_catch_up(struct server *server);
