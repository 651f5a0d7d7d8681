/* Tells processes that were meant to outlast a command from helpers that end with it. */
#pragma once

#include "worker/init/watchdog.h"

/* For when the main process has exited and others are left. While one of them can run, it waits:
 * for 250 ms of their CPU time, at most for 2 s, and not past an order or a broken limit. */
bool leftovers_were_meant_to_stay(struct watchdog *watchdog);
