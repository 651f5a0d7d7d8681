/* For a supervisor that systemd did not start. */
#pragma once

#include "lib/base/error.h"

/* Asks systemd for a transient delegated scope, and returns once this process is in it. A rootless
 * supervisor asks its user's manager. */
int scope_enter(struct error *err);
