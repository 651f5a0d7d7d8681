/* How the client speaks to a person. */
#pragma once

#include "lib/base/util.h"

#define EXIT_REFUSED 125

/* Prints "tooljail: ..." on stderr as one line of printable text, and returns EXIT_REFUSED. */
int complain(const char *format, ...) PRINTF(1);

/* Whether `stream` is a terminal and NO_COLOR is not set. */
bool use_colour(FILE *stream);
