/* One entry of a policy's "secrets", which names a secret and its hosts but never holds it. */
#pragma once

#include "lib/policy/document.h"

/* Gives NAME=HOST,HOST, which the caller frees; or NULL with the document's error set. */
char *policy_secret_read(const struct node *node);

json_t *policy_secret_write(const char *entry); /* the other way */
