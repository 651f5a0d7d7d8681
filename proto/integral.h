/* Memory integrated over time. Each sample holds until the next, so memory that stays as it is
 * needs no look, and whoever has a copy can read it for any later time. */
#pragma once

#include <stdint.h>

/* Starts as zeros. Times are those of now_usec. */
struct integral {
    uint64_t bytes, since_usec;
    double byte_seconds; /* up to then */
};

double integral_read(const struct integral *integral, uint64_t at_usec);
void integral_set(struct integral *integral, uint64_t bytes, uint64_t at_usec);
