/* Why an ordinary user cannot have the namespaces of a jail here, and what would mend that. */
#pragma once

#include "lib/base/error.h"

struct userns_denial {
    char cause[256], remedy[640];
};

/* Tries in a child. Under AppArmor's restriction, that tells only about a supervisor with the same
 * profile as this process. So there the answer has to wait for its pid, and elsewhere it is given
 * before one is started, with 0 for `supervisor`. */
bool userns_is_denied(pid_t supervisor, struct userns_denial *ret_denial);

/* The same, as a failure that has the cause and the remedy. */
int userns_check(pid_t supervisor, struct error *err);

/* Adds them, if there are any, to a supervisor's failure to start. Returns the negated code. */
int userns_blame(struct error *err);
