/* Reads what the supervisor wrote for one call's proxy: EGRESS_RULES_FD in proto/traffic.h. */
#pragma once

#include "egress/server.h"

/* Adds to `server` and `dns_servers`, also when it fails. `fd` stays the caller's. */
int rules_file_read(int fd, struct server *server, struct strv *dns_servers, struct error *err);
