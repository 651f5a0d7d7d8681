/* Finds the chosen ids, the open calls and the damage in the receipt log at the start. */
#pragma once

#include "daemon/server/log/files.h"
#include "daemon/server/log/ids.h"

/* Fills `ids`, logs what is damaged, and then calls `left_open` with the BEGIN of each call that a
 * crash left without a receipt. EPROTONOSUPPORT: a later version wrote the log. */
typedef void left_open_fn(void *data, const struct record *begin);
int recovery_run(const struct segment_list *list, struct used_ids *ids, left_open_fn *left_open,
                 void *data, struct error *err);
