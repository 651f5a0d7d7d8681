/* The first half of a commit, which changes nothing that the workspace or the stage had. */
#pragma once

#include "stage/steps.h"

#define STAGE_NEXT "next" /* the layer of what is held back, which will be the stage's only one */

/* Writes that layer, and the new side of every other change to the host, under names of their own.
 * After a failure they are gone again. */
int prepare_commit(const struct scan *scan, struct steps *ret_steps, struct error *err);
