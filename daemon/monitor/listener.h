/* The control socket: systemd's, an embedded run's, or one of the supervisor's own. */
#pragma once

#include "lib/base/error.h"

#define EMBEDDED_LIFELINE_FD 4 /* an inherited socket is 3 */

/* `path` is used only if no socket was inherited or carried. Sets platform.socket_path. */
int listener_open(const char *path, struct error *err);
int listener_fd(void); /* -1 once it is closed */

/* Returns a connection or a negative errno, which is EAGAIN if there was none after all. */
int listener_accept(void);

/* When the supervisor stops. Clients of systemd's socket then wait in it for the next supervisor.
 * Any other socket stays open while the calls drain, so that they can still be reached. */
void listener_leave_to_successor(void);
void listener_shut_down(void); /* before the exit */

void listener_carry(void); /* see carry.h */
