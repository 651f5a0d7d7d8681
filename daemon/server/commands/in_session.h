/* What only a command in a session has: it is a user of that, is saved for the next server, and may
 * be detached. All but the first two accept any command. */
#pragma once

#include "daemon/server/commands/command.h"

void in_session_own_job(struct command *command);

/* Just before its job gets the command. */
int in_session_save(struct command *command, struct error *err);

/* Fills a new command in from what an earlier server saved. */
void in_session_restore(struct command *command, struct session *session,
                        struct saved_command *saved, struct output_watch watch);

void in_session_join(struct command *command);
void in_session_save_progress(struct command *command); /* its start, and why it is stopped */
void in_session_leave(struct command *command);
