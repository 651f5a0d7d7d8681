/* Which receipts a reader wants: the parameters that ReadReceipts and GetUsage share. */
#pragma once

#include "daemon/server/log/totals.h"

#define GROUP_KEYS_MAX 4

/* An empty text, and NULL, select all. */
struct selection {
    uid_t uid; /* 0: everyone's */
    uint64_t since_usec,
        until_usec; /* when it ended: from the first, to before the second (or 0) */
    char tenant[TENANT_MAX + 1], outcome[OUTCOME_MAX + 1], id[RECORD_ID_MAX + 1];
    json_t *labels;   /* it has each of these */
    json_t *group_by; /* for GetUsage: keys of labels */
};

/* The types of `parameters` have been checked. The selection shares no value with them, so another
 * thread may have it. Fails with EINVAL, and then needs no selection_done. */
int selection_parse(struct selection *selection, uid_t uid, const json_t *parameters,
                    struct error *err);
void selection_done(struct selection *selection);

bool selection_has_caller(const struct selection *selection, uid_t uid);
bool selection_has_time(const struct selection *selection, uint64_t usec);
bool selection_has_names(const struct selection *selection, const char *tenant,
                         const char *outcome);
bool selection_has_labels(const struct selection *selection, const json_t *receipt);

/* All that can be told of an END without parsing its receipt. */
bool selection_has_head(const struct selection *selection, const struct record *end);
