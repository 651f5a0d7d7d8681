/* Keeps the segments' indexes up to date, in memory and in STATE/index. Nothing here can fail:
 * what has no index is scanned. */
#pragma once

#include "daemon/server/log/segments.h"

struct indexer;

/* Gives each complete segment the index from its file, if that still fits. */
struct indexer *indexer_new(struct event_base *base, struct segments *segments,
                            log_folder_fn *open_folder);
void indexer_free(struct indexer *indexer); /* accepts NULL */

/* The log may have changed: catch up in a second. */
void indexer_wake(struct indexer *indexer);

/* Whether new indexes are kept only in memory. */
void indexer_spare_disk(struct indexer *indexer, bool spares_disk);
