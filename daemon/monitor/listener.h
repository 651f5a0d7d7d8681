/* The control socket: systemd's, an embedded run's, or one of the supervisor's own. */
#pragma once

#include "lib/base/error.h"

#define EMBEDDED_LIFELINE_FD 4 /* an inherited socket is 3 */

/* `path` is used only if no socket was inherited. Sets supervisor.socket_path. */
int listener_open(const char *path, struct error *err);
void listener_start(void);

/* Under systemd, clients that come after this wait in the socket for the next supervisor. */
void listener_close(void);
