/* What the kernel does not hold by itself while a call runs: its CPU time, and the end of a stall
 * at memory.high. */
#pragma once

#include "daemon/server/commands/command.h"

/* Sets `call->check` going, if the call has such a limit. */
void call_checks_start(struct call *call);
