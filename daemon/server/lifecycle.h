/* What the server does at the monitor's word: takes callers and new settings, and stops. */
#pragma once

/* Serves until told to stop, and until every command has its receipt. `view_watch_fd` may be -1. */
void lifecycle_run(int view_watch_fd);
