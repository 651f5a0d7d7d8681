/* The room that the receipt log takes on its disk. Only receipt_log.c uses this. */
#pragma once

#include "daemon/server/log/entries.h"
#include "daemon/server/log/ids.h"
#include "daemon/server/log/indexer.h"
#include "daemon/server/log/query.h"
#include "daemon/server/log/refusals.h"
#include "daemon/server/log/reserve.h"

struct receipt_log {
    uint64_t log_bytes, segment_bytes;
    struct segments *segments;
    struct indexer *indexer;
    struct reserve reserve;
    struct used_ids ids;
    struct queries queries;
    struct refusals refusals;
    bool loses_refusals; /* and has said so */
    struct entries open;
    uint64_t end_bytes;                  /* reserved for all of them */
    uint64_t begin_bytes, session_bytes; /* of their receipts so far; the sessions' part of that */
    bool damaged;      /* and what recovery needs has not been appended again yet */
    bool shed_in_vain; /* the room of a segment went to others, and no call has begun since */
    char receipt_text[RECORD_MAX - RECORD_HEAD_MAX];
};

void log_set_size(struct receipt_log *log, uint64_t bytes);

/* Comes before each use of the files. */
int log_mend(struct receipt_log *log, enum check check);

/* Makes room for `bytes`, and for the END of every open call. */
int log_make_room(struct receipt_log *log, uint64_t bytes);
