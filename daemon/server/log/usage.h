/* GetUsage: adds up the indexes' totals, the receipts that those do not cover, and refusals. */
#pragma once

#include "daemon/server/log/files.h"
#include "daemon/server/log/selection.h"

/* Blocks. Gives the reply with the rows after `cursor` (empty: the first), or a negative errno. */
int usage_report(const struct segment_list *list, const struct selection *selection,
                 const char *cursor, json_t **ret_reply);

/* Sets what ReadReceipts and GetUsage both say about gaps. `first_end_usec` may be 0. */
void reply_note_losses(json_t *reply, uint64_t damaged_bytes, bool rotated,
                       uint64_t first_end_usec);
