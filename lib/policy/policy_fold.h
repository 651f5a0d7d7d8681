/* What the keys of a policy file mean. Private to policy.c, which decides the order of the files.
 */
#pragma once

#include "lib/policy/document.h"
#include "lib/policy/policy.h"

/* Lays one file over what the files that it extends gave. `own`: it is a caller's file. */
int policy_fold(struct policy *policy, const struct document *document, bool own);

/* Fills in what no file gave, and the digest. */
void policy_finish(struct policy *policy);
