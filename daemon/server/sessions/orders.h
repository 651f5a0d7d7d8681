/* What the server sends to a session's pid 1. An order that finds the socket full waits its turn.
 */
#pragma once

#include "daemon/server/sessions/session.h"

/* `command` may be NULL. The three `fds` may be too, and are borrowed until orders_forget. */
void orders_send(struct session *session, enum job_message_type type, struct job_order order,
                 const struct pack *command, const int *fds);

/* Returns whether none waits any more. */
bool orders_flush(struct session *session);

/* Takes back those of one type for one job. */
void orders_forget(struct session *session, enum job_message_type type, uint64_t number);
void orders_forget_all(struct session *session);
