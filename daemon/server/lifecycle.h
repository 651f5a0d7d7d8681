/* What the server does at the monitor's word: takes callers and new settings, and stops. */
#pragma once

/* Serves until told to stop or idle for too long, and until every command has its receipt.
 * `view_watch_fd` may be -1. Returns the exit status. */
int lifecycle_run(int view_watch_fd);
