/* The server's and the loader's own log: the journal for the service, otherwise stderr. */
#pragma once

#include "lib/base/util.h"

#include <jansson.h>
#include <syslog.h>

/* Makes the journal's socket, for a process that is about to lose the right to. One that ends soon
 * does without, and uses the unit's stderr: the journal cannot tell a dead sender's unit. */
void log_open(void);

void log_line(int priority, const char *format, ...) PRINTF(2);

/* The service logs each call's end, with fields to search by. */
void log_receipt(const json_t *receipt);
