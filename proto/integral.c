#include "proto/integral.h"

#include "lib/base/util.h"

double integral_read(const struct integral *integral, uint64_t at_usec)
{
    uint64_t held_usec = at_usec - MIN(at_usec, integral->since_usec);

    return integral->byte_seconds + (double)integral->bytes * (double)held_usec / USEC_PER_SEC;
}

void integral_set(struct integral *integral, uint64_t bytes, uint64_t at_usec)
{
    *integral = (struct integral){ bytes, at_usec, integral_read(integral, at_usec) };
}
