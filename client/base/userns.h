/* Why an ordinary user cannot have the namespaces of a jail here, and what would mend that. */
#pragma once

#include "lib/base/error.h"

struct userns_denial {
    char cause[256], remedy[640];
};

/* Tries in a child. Under AppArmor's restriction that says nothing about tooljaild, which may have
 * a profile, so there the trial is made only `after_failure` of a supervisor. */
bool userns_is_denied(bool after_failure, struct userns_denial *ret_denial);

/* Before a supervisor is started: fails with the cause and the remedy. */
int userns_check(struct error *err);

/* Adds them, if there are any, to a supervisor's failure to start. Returns the negated code. */
int userns_blame(struct error *err);
