/* What the keys of a policy file mean. Private to policy.c, which decides the order of the files.
 */
#pragma once

#include "lib/policy/document.h"
#include "lib/policy/policy.h"

enum {
    FOLD_OWN = 1,          /* it is a caller's file */
    FOLD_WITHOUT_BASE = 2, /* the installed policy that it extends was left out */
};

/* Lays one file over what the files that it extends gave. */
int policy_fold(struct policy *policy, const struct document *document, unsigned flags);

/* Fills in what no file gave, and the digest. */
void policy_finish(struct policy *policy);
