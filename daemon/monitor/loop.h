/* The monitor's one loop. */
#pragma once

#include "lib/base/error.h"

/* Blocks the signals that the loop will read, and sets platform.tick_usec. */
void loop_init(void);

/* Serves until told to stop and the server has ended. Returns tooljaild's exit status. */
int loop_run(bool is_renewed, struct error *err);
