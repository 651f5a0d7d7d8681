/* A call's first and last moments: made from a request, and taken apart. */
#pragma once

#include "daemon/server/commands/command.h"

/* Checks the request and fills `call` in. call_free is needed in either case. */
int call_intake(struct call *call, const struct varlink_call *run, const struct passed_fds *passed,
                struct error *err);

/* For a call that waits: replaces all that the old settings decided, or gives the refusal. */
int call_intake_again(struct call *call, struct error *err);
void call_free(struct call *call);
