/* Descriptors 0 and 1, which may be non-blocking. Failures are negative errnos. */
#pragma once

#include "lib/base/util.h"

#define CHANNEL_CHUNK (256 * KIB)

/* Tells the client, whose socket this is, that the transfer begins. `fd` goes with that, unless it
 * is -1. */
int channel_begin(int fd);

int channel_write(const void *data, size_t size);

/* Reads from 1 to `size` bytes. The end of the input is HELPER_BROKEN_OFF. */
ssize_t channel_read(void *data, size_t size);
