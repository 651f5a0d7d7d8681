/* All that the server can ask of root. */
#pragma once

#include "proto/monitor.h"

enum server_state {
    SERVER_ABSENT = 0,
    SERVER_STARTING = 1,
    SERVER_SERVING = 2,
    SERVER_KILLED = 4, /* and not reaped yet */
};

/* What the server has said of itself. */
struct server_report {
    enum server_state state;
    uint32_t running, queued;
};

/* Serves the next request on `socket`. Fails with EAGAIN if there is none and with ECONNRESET if
 * the server has gone. Any other failure is one that no sound server causes. */
int requests_serve(int socket, struct server_report *server, struct error *err);
