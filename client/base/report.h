/* What a receipt means on the command line. */
#pragma once

#include "lib/text/units.h"

#include <jansson.h>

int report_exit_status(const json_t *receipt);
bool report_has_outcome(const json_t *receipt, const char *outcome); /* `receipt` may be NULL */

/* A figure of a receipt's usage, or "n/a". */
struct unit_text report_figure(const json_t *object, const char *key, enum unit unit);

/* On stderr: one line if something other than the tool ended the call, or a limit probably made it
 * fail; then the hints and the warnings. */
void report_ending(const json_t *receipt);
void report_warnings(const json_t *receipt);

/* The summary for --stats. */
void report_stats(const json_t *receipt, FILE *stream);

/* The same for a session's own receipt. `total` is the usage of the whole session. */
void report_bill(const json_t *receipt, const json_t *total, FILE *stream);
