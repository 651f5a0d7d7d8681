/* Counts in the table that the supervisor reads. */
#pragma once

#include "lib/text/host.h"
#include "proto/traffic.h"

/* Each counts one more in the row of that name, or in the last row once the others are taken. */
struct traffic_row *tally(struct traffic_row *rows, const char *name);
struct traffic_row *tally_host(struct traffic_row *rows, const struct host *target);
