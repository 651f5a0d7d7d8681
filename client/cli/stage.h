/* The parts of `tooljail stage`. stage.c reads the command line, and puts the stage's name in the
 * parameters of `ask`. A failure is left in its `err`. */
#pragma once

#include "client/cli/ask.h"

#define EXIT_HELD 1
#define EXIT_CONFLICT 2

int stage_diff(struct ask *ask, bool json);
int stage_patch(struct ask *ask, bool json);

/* Returns the exit status, unless it fails. */
int stage_commit(struct ask *ask, const struct strv *allow, const struct strv *overwrite,
                 bool json);
