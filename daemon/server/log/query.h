/* GetReceipt, ReadReceipts and GetUsage: searches of the segments, each on a thread of its own. */
#pragma once

#include "daemon/server/log/receipt_log.h"
#include "daemon/server/log/segments.h"

#include <sys/queue.h>

struct queries {
    const struct segments *segments;
    TAILQ_HEAD(, query) all; /* in order of arrival; each uid's first is running */
};

/* Who asks, and where the answer goes. */
struct asker {
    uid_t uid;
    log_answer_fn *answer;
    void *data;
};

/* Each either fails, or will answer exactly once. queries_get looks for the last receipt of
 * `owner` with this id, at or after `position`. */
int queries_get(struct queries *queries, struct asker asker, uid_t owner, const char *id,
                uint64_t position, struct error *err);
int queries_read(struct queries *queries, struct asker asker, json_t *parameters,
                 struct error *err);
int queries_usage(struct queries *queries, struct asker asker, json_t *parameters,
                  struct error *err);
