/* What `tooljail run` does once it has its options. */
#pragma once

#include "client/base/options.h"

/* Runs the request, whose argv the operands add to, on the caller's streams. Returns the exit
 * status. If there is a `ret_session_gone` and it is set, nothing has been run, read or said.
 * Without `protect_policy`, the caller has made sure that no tool can write the policy files. */
int run_call(struct options *options, bool protect_policy, bool *ret_session_gone);
