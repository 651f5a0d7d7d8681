/* What tooljail-stage can be asked, by the file that has it. `request` is the method's parameters.
 */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>

typedef int verb_fn(const json_t *request, struct error *err);

verb_fn verb_count;                     /* count.c */
verb_fn verb_diff;                      /* diff.c */
verb_fn verb_patch;                     /* patch.c */
verb_fn verb_commit;                    /* commit.c */
verb_fn verb_checkpoint, verb_rollback; /* checkpoints.c */
verb_fn verb_list;                      /* list.c */
