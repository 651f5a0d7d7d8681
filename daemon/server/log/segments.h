/* Writes the files of the receipt log. */
#pragma once

#include "daemon/server/log/files.h"
#include "daemon/server/log/receipt_log.h"

#include <event2/event.h>

struct segments;

int segments_open(struct event_base *base, const char *state_dir, log_folder_fn *open_folder,
                  struct segments **ret_segments, struct error *err);
void segments_close(struct segments *segments); /* blocks to sync; accepts NULL */

/* The segments that are kept, borrowed until the next change; the last is the one being written. */
struct segment_list segments_view(const struct segments *segments);
int segments_copy(const struct segments *segments, struct segment_list *ret_list);
uint64_t segments_end(const struct segments *segments);

/* Which segments to look at besides the last. Once a second, it is all of them in any case. */
enum check {
    CHECK_LAST,
    CHECK_NAMES, /* all, if a file in the folder has been added, removed or replaced */
    CHECK_ALL,
};

/* Returns 1 if a file has newly been found removed, replaced or changed. If that is the last one,
 * appending fails until segments_reserve has started another. Drops indexes that are stale. */
int segments_check(struct segments *segments, enum check check);

/* These return a negative errno. Once `room_bytes` are reserved, appending as much finds space.
 * segments_rotate starts a new segment with that room, or changes nothing. */
int segments_reserve(struct segments *segments, uint64_t room_bytes);
int segments_rotate(struct segments *segments, uint64_t room_bytes);
int segments_append(struct segments *segments, const char *lines, size_t size);

/* Forgets the oldest `count`. Their files go once all that was appended so far is on disk. */
void segments_drop(struct segments *segments, size_t count);

/* Blocks until the room of dropped segments, and what complete ones had reserved, is free. */
void segments_settle(const struct segments *segments);
