/* Divides a session's usage between its commands' receipts and its own, so that each part is
 * counted once; and logs the receipts that a crash would leave, every usageInterval while it works.
 */
#pragma once

#include "daemon/server/sessions/session.h"

/* A command's receipt is to say what `result` has: takes that off the session's. */
void billing_charge(struct session *session, struct saved_command *command,
                    const struct result *result);

/* What the proxy has counted since the last receipt. It goes to the command that ends next. */
void billing_take_traffic(struct session *session, struct proxy_facts *ret_facts);

void billing_note_work(struct session *session, bool is_working);

/* The usage of the whole session so far. */
json_t *billing_live_usage(const struct session *session);

/* Completes the session's result, once its jail is closed. */
void billing_close(struct session *session);
