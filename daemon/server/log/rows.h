/* One page of GetUsage: a row for each caller, tenant and group of labels, in the order of their
 * names. Rows that cannot be on the page are dropped on the way, so its memory is bounded however
 * many there are. */
#pragma once

#include "daemon/server/log/selection.h"
#include "proto/varlink/varlink.h"

#define PAGE_ROWS 2000
#define KEPT_ROWS (PAGE_ROWS + 1) /* the last shows that more follow */

/* A row's name serves as the cursor. It has each label's value in hexadecimal. */
#define ROW_NAME_MAX (16 + TENANT_MAX + GROUP_KEYS_MAX * (2 + 2 * LABEL_VALUE_MAX))

/* Starts with the first two, and otherwise as zeros. */
struct rows {
    const char *after; /* the cursor, or empty */
    const json_t *group_by;

    struct row *items[KEPT_ROWS]; /* sorted */
    size_t count;
};

/* `labels` are the receipt's, or NULL. */
void rows_add_total(struct rows *rows, const struct total *total, const json_t *labels);
void rows_add_refusals(struct rows *rows, uid_t uid, const char *tenant, const char *error,
                       int64_t count);

/* Sets `tenants` in `reply`, and `cursor` if more follow. */
void rows_report(const struct rows *rows, json_t *reply);
void rows_done(struct rows *rows); /* leaves it empty */
