/* The supervisor's own log: the journal for the service, otherwise stderr. */
#pragma once

#include "lib/base/util.h"

#include <jansson.h>
#include <syslog.h>

void log_line(int priority, const char *format, ...) PRINTF(2);

/* The service logs each call's end, with fields to search by. */
void log_receipt(const json_t *receipt);
