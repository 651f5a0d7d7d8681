/* How a call ended: its receipt's outcome and message. */
#pragma once

#include "daemon/server/receipts/result.h"

struct verdict {
    const char *outcome;
    const char *limit;  /* that ended the call, or NULL */
    const char *budget; /* whose it was, if not the call's own */
    char message[1400];
};

void verdict_judge(const struct result *result, struct verdict *verdict);

/* Adds a clause to the message's sentence. */
void verdict_add(struct verdict *verdict, const char *format, ...) PRINTF(2);

/* "the tenant's budget of 20 processes and threads". The caller frees it. */
char *verdict_name_budget(const struct budget_hit *hit, enum limit limit);
