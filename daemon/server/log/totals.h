/* What calls have used, added up by caller, tenant and outcome. */
#pragma once

#include "daemon/server/log/record.h"
#include "lib/base/pack.h"

#define TENANT_MAX 64
#define OUTCOME_MAX 22
#define FIGURE_COUNT 10 /* the first counts calls */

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
struct total total_of_receipt(const struct record *end,
                              const json_t *receipt); /* parsed, or NULL */
void total_merge(struct total *total, const struct total *more);
void total_describe(const struct total *total, json_t *row); /* sets each figure in it */

void totals_add(struct totals *totals, const struct total *more);
void totals_done(struct totals *totals); /* leaves it empty */
