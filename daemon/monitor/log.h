/* The monitor's own log: the journal for the service, otherwise stderr. No text of a caller's, a
 * tool's or the server's comes here. */
#pragma once

#include "lib/base/util.h"

#include <syslog.h>

void log_line(int priority, const char *format, ...) PRINTF(2);

/* Goes by the unit's stderr: the journal cannot tell a dead sender's unit. */
void log_last_error(const char *message);
