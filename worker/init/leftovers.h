/* Tells processes that were meant to outlast a command from helpers that end with it. */
#pragma once

#include "worker/init/watchdog.h"

/* For when the main process has exited and others are left. While one of them can run, it waits:
 * for 30 ms of their CPU time, and at most for a quarter of a second. */
bool leftovers_were_meant_to_stay(struct watchdog *watchdog);
