/* Scans a segment, and passes over the spans that its index shows to be of no interest. */
#pragma once

#include "daemon/server/log/files.h"

typedef bool span_test_fn(const struct span *span, uint64_t since_usec);
span_test_fn span_has_end_since, span_has_chosen_id_since, span_is_never_wanted;

struct walk {
    span_test_fn *wanted;
    uint64_t since_usec;
    bool sync;
    segment_visit_fn *visit; /* gets a PIECE_SKIPPED for each span that is not wanted */
    void *data;
    uint64_t until_usec; /* if not 0, a span needs an END before this too */
};

/* Like segment_scan. */
int segment_walk(const struct segment_list *list, size_t number, uint64_t *position,
                 const struct walk *walk);

/* These hold for a piece that was skipped as for one that was read. */
uint64_t piece_damaged_bytes(const struct piece *piece);
uint64_t piece_first_end_usec(const struct piece *piece); /* 0 if it has no END */
