/* Where a command runs: in a jail of its own, or as a job in a session's. The functions are those
 * of jail.h and job.h, for a command that has `facts`. */
#pragma once

#include "daemon/server/commands/command.h"

/* Sets `facts`. What happens there then goes to command_hear. */
int place_take(struct command *command, bool may_be_standby, struct error *err);

int place_run(struct command *command, struct error *err);
int place_signal(struct command *command, int number);
void place_terminate(struct command *command);
void place_kill(struct command *command);
void place_call_off(struct command *command);

const struct failure *place_failure(const struct command *command);
bool place_has_unread_message(const struct command *command);
struct leaf *place_leaf(const struct command *command);

/* The tool runs, or may have. */
void place_start_streams(struct command *command);

/* Returns true if `facts` are complete, and false if JAIL_CLOSED will say so. */
bool place_close(struct command *command);

/* Moves the facts into the command's result, and clears `facts`. */
void place_leave(struct command *command);
