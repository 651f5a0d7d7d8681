/* The hints of a call outside a session. The supervisor has not seen the output that went through
 * pipes, and cannot look at the caller's files, so they are found again here. */
#pragma once

#include "client/cli/streams.h"

struct hinting {
    struct link *link; /* idle */
    json_t *request;
    const json_t *repository_gap; /* may be NULL */
    char **argv;
    const struct streams *streams; /* finished */
};

/* Returns whether the receipt has changed. */
bool hinting_complete(struct hinting *hinting, json_t *receipt);
