/* The flags by which `receipts` and `usage` choose among the logged receipts. */
#pragma once

#include "client/cli/ask.h"

#define SELECTION_HELP                                                                             \
    "  --since WHEN        calls that ended at or after: 2h, 2026-01 or 2026-01-31 (UTC),\n"       \
    "                      2026-01-31T12:00:00+01:00\n"                                            \
    "  --until WHEN        calls that ended before\n"                                              \
    "  --tenant NAME       only this tenant's\n"                                                   \
    "  --outcome OUTCOME   only those that ended so, such as timeout\n"                            \
    "  --label KEY=VALUE   only those with this label (repeatable)\n"

/* clang-format off */
#define SELECTION_FLAGS(selection) \
    { "since", .value = &(selection).since }, \
    { "until", .value = &(selection).until }, \
    { "tenant", .value = &(selection).tenant }, \
    { "outcome", .value = &(selection).outcome }, \
    { "label", .list = &(selection).labels }
/* clang-format on */

#define AUTO_SELECTION __attribute__((cleanup(selection_done)))

struct selection {
    const char *since, *until, *tenant, *outcome;
    struct strv labels;
    uint64_t since_usec; /* after selection_apply; 0 if there is none */
};

/* Sets the parameters of `ask`. */
int selection_apply(struct selection *selection, struct ask *ask);
void selection_done(struct selection *selection);
