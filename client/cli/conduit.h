/* Moves bytes between two descriptors through a pipe, so that the kernel need not copy them to this
 * process and back. Either may be of a kind that cannot splice, and may be non-blocking. */
#pragma once

#include "lib/base/util.h"

struct conduit {
    int ends[2];
    size_t room;
    char *buffer; /* of that size */
};

/* Each returns a negative errno on failure. conduit_done is needed even then. */
int conduit_init(struct conduit *conduit);
void conduit_done(struct conduit *conduit);

/* Takes up to `most` bytes, and never more than 1 MiB. Returns how many; 0 at the end. */
ssize_t conduit_fill(struct conduit *conduit, int from, size_t most);

/* Gives all `size` bytes that it holds to `to`. After a failure it is empty too. */
int conduit_empty(struct conduit *conduit, int to, size_t size);
