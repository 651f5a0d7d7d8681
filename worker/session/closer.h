/* The last close of a pipe waits for its lock, which a tool can hold. So pid 1 leaves its jobs'
 * streams to the closer, a process with which it shares all descriptors. That also keeps pid 1's
 * own exit from closing them, which comes before the kernel kills the jail. */
#pragma once

#include "lib/base/error.h"

#define CLOSER_FDS_MAX 3

int closer_start(struct error *err); /* unless it runs */
void closer_take(int *fds, size_t count);
