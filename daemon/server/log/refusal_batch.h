/* Refusals that the main loop has counted, and has yet to hand to the log's thread. */
#pragma once

#include "daemon/server/log/refusals.h"

/* Starts as zeros. */
struct refusal_batch {
    struct pack counts; /* of struct refusal_count */
    json_t *callers;    /* for each, where its counts are among them */
};

/* Past 1,024 counts of one caller, a new tenant's go to OTHER_TENANTS. */
void refusal_batch_add(struct refusal_batch *batch, uint64_t at_usec, uid_t uid, const char *tenant,
                       const char *error);
void refusal_batch_done(struct refusal_batch *batch); /* leaves it empty */
