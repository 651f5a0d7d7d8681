/* Makes a command trust the authority of its jail's proxy. This runs in the command's own process,
 * with no more rights than the command will have. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/strv.h"

/* Points each variable that names authorities at a file in JAIL_TRUST, which has the ones that it
 * named before, or else the system's, and the proxy's. On failure some variables are unchanged. */
int trust_proxy(struct strv *env, struct error *err);
