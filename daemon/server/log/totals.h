/* What calls have used, added up by caller, tenant and outcome. */
#pragma once

#include "daemon/server/log/record.h"
#include "lib/base/pack.h"

#define TENANT_MAX 64
#define OUTCOME_MAX 22
#define FIGURE_COUNT 9

/* Index files hold these as they are. */
struct total {
    uid_t uid;
    uint32_t measured; /* a bit for each figure that some call had */
    char tenant[TENANT_MAX + 1], outcome[OUTCOME_MAX + 1];
    int64_t figures[FIGURE_COUNT];
    uint64_t damaged_bytes; /* of receipts that cannot be read; such a total has no calls */
};

/* Starts as zeros. */
struct totals {
    struct pack items; /* of struct total, in order of first appearance */
    json_t *places;    /* where each is among them */
};

struct total total_of_end(const struct record *end);
void totals_add(struct totals *totals, const struct total *more);
void totals_done(struct totals *totals); /* leaves it empty */

/* Sets GetUsage's `tenants` in `reply`: at most `limit` rows, sorted by caller and tenant, that
 * come after `cursor`. Sets `cursor` too if more follow. */
void totals_report(const struct totals *totals, const char *cursor, size_t limit, json_t *reply);
