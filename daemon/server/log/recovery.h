/* Reads the whole receipt log at the start, for its chosen ids, its open calls and its damage. */
#pragma once

#include "daemon/server/log/files.h"
#include "daemon/server/log/ids.h"

/* Fills `ids`, logs what is damaged, and then calls `left_open` with the BEGIN of each call that a
 * crash left without a receipt. EPROTONOSUPPORT: a later version wrote the log. */
int recovery_run(const struct segment_list *list, struct used_ids *ids,
                 void (*left_open)(void *data, const struct record *begin), void *data,
                 struct error *err);
