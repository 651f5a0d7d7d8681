/* How often each tenant was refused. The counts lie beside the segments, in a file for each day
 * whose lines are changed in place: so a flood takes no room from receipts, and at most 1 MiB a
 * day from the disk. docs/receipts.md describes the format. */
#pragma once

#include "daemon/server/log/totals.h"

#define REFUSAL_ERROR_MAX 16
#define REFUSAL_MINUTE_USEC (60 * USEC_PER_SEC)
#define OTHER_TENANTS "(other)" /* no tenant can have this name */

/* Those of one minute of the clock. */
struct refusal_count {
    uint64_t at_usec; /* of the first */
    uid_t uid;
    char tenant[TENANT_MAX + 1], error[REFUSAL_ERROR_MAX + 1];
    int64_t count;
};

/* What the writer knows of the file that it wrote last. Starts as zeros. */
struct refusals {
    uint64_t day, inode;
    int64_t line_count;
    json_t *newest_lines; /* the number of each, by caller, tenant and error */
    json_t *callers;      /* how many lines each has */
};

/* Both block, and return a negative errno. `dir_fd` is the folder of the segments. */
int refusals_write(struct refusals *refusals, int dir_fd, const struct refusal_count *counts,
                   size_t count);
void refusals_done(struct refusals *refusals);

/* Visits all of the days that overlap the period, and adds to `*damaged_bytes`. An `until_usec` of
 * 0 is none. Any thread may call this. */
typedef void refusal_visit_fn(void *data, const struct refusal_count *refused);
int refusals_read(int dir_fd, uint64_t since_usec, uint64_t until_usec, refusal_visit_fn *visit,
                  void *data, uint64_t *damaged_bytes);
