/* What a receipt means on the command line. */
#pragma once

#include "lib/base/util.h"

#include <jansson.h>

int report_exit_status(const json_t *receipt);

/* On stderr: one line if something other than the tool ended the call, or a guard probably made it
 * fail; then the warnings. `explanation`, unless NULL, takes the place of that line. */
void report_ending(const json_t *receipt, const char *explanation);

/* The summary for --stats. */
void report_stats(const json_t *receipt, FILE *stream);
