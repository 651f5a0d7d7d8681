/* The pipes that a caller sends with a request. */
#pragma once

#include "daemon/server/admission/account.h"

#define CONNECTION_FDS_MAX 3

struct passed_fds {
    int fds[CONNECTION_FDS_MAX];
    size_t count;
};

/* The last close of a pipe waits for its lock, which the caller can hold. So this closes in the
 * background, and until then counts as one of the caller's connections. */
void passed_close(struct account *caller, const struct passed_fds *passed);
