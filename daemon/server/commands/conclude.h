/* A command's way from the end of its jail to its receipt or refusal. */
#pragma once

#include "daemon/server/commands/command.h"

bool command_is_refused(const struct command *command); /* once it has left its jail */

/* Its result has all but the sizes of the output. It is freed when it has been answered, which may
 * be before this returns. */
void command_conclude(struct command *command);

/* For output_watch.finished and log_watch.ended. */
void command_on_output_finished(void *data);
void command_on_receipt_logged(void *data, const struct error *err);
