/* Runs tooljail-stage, the one program that looks into a stage's layers. */
#pragma once

#include "worker/base/jail.h"

/* Runs `verb` on the mounted stage, and waits for it. It has the tool's ids, and its one
 * capability, in the stage's user namespace, reaches only the owner's files. `input` and `output`
 * may be -1. */
int clerk_run(const struct jail *jail, const char *verb, int input, int output, struct error *err);
