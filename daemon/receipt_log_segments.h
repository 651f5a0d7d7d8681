/* The files of the receipt log: one stream of bytes, cut into append-only segments.
 *
 * A position counts bytes from the log's creation. A segment is named after the log's random
 * identity and the position of its first byte. */
#pragma once

#include "daemon/receipt_log_record.h"

#include <event2/event.h>

struct segment {
    uint64_t start, end;
};

/* Segments, oldest first. A copy is all that another thread needs to read them. */
struct segment_list {
    int dir_fd;
    uint32_t identity;
    struct segment *items;
    size_t count;
};

/* A position as text: a cursor, and the stem of a segment's name. */
struct position_text {
    char text[48];
};
struct position_text position_format(uint32_t identity, uint64_t position, const char *suffix);
bool position_parse(const char *text, const char *suffix, uint32_t *ret_identity,
                    uint64_t *ret_position);

/* Calls `visit` for each line of a segment from `*position` on, and moves `*position` along, until
 * `visit` returns other than 0; returns that, or 0, or a negative errno (EPROTONOSUPPORT: a later
 * version). `record` is NULL for a damaged line. With `sync`, what is read is first made durable.
 */
typedef int segment_visit_fn(void *data, const struct record *record, uint64_t position);
int segment_scan(const struct segment_list *list, size_t index, bool sync, uint64_t *position,
                 segment_visit_fn *visit, void *data);
void segment_list_done(struct segment_list *list);

struct segments;

/* Creates and locks STATE_DIR/receipts. EBUSY: another supervisor has it. */
int segments_open(struct event_base *base, const char *state_dir, struct segments **ret_segments,
                  struct error *err);
void segments_close(struct segments *segments); /* blocks to sync; accepts NULL */

/* The segments that are kept, borrowed until the next change; the last is the one being written. */
struct segment_list segments_view(const struct segments *segments);
int segments_copy(const struct segments *segments, struct segment_list *ret_list);
uint64_t segments_end(const struct segments *segments);

/* These return a negative errno. Once `room_bytes` are reserved, appending as much finds space.
 * segments_rotate starts a new segment with that room, or changes nothing. */
int segments_reserve(struct segments *segments, uint64_t room_bytes);
int segments_rotate(struct segments *segments, uint64_t room_bytes);
int segments_append(struct segments *segments, const char *lines, size_t size);

/* Forgets the oldest `count`. Their files go once all that was appended so far is on disk. */
void segments_drop(struct segments *segments, size_t count);
