#include "proto/meter.h"

#include "lib/base/util.h"

double meter_read(const struct meter *meter, uint64_t at_usec)
{
    uint64_t held_usec = at_usec - MIN(at_usec, meter->since_usec);

    return meter->byte_seconds + (double)meter->bytes * (double)held_usec / USEC_PER_SEC;
}

void meter_set(struct meter *meter, uint64_t bytes, uint64_t at_usec)
{
    *meter = (struct meter){ bytes, at_usec, meter_read(meter, at_usec) };
}
