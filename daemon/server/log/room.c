/* Before a segment is deleted, what recovery would still need of it is appended again: the BEGIN of
 * each open call, and each chosen id that is still in the window. The same is done when a segment
 * is found damaged.
 *
 * On a full disk the log grows into the upper half of its reserve, and then deletes its oldest
 * segments early. The lower half is only lent, to steps that free at least as much as they take. */
#include "daemon/server/log/room.h"

#include "daemon/server/base/log.h"

#include <errno.h>
#include <poll.h>

#define SEGMENTS_PER_LOG 16
#define SEGMENT_BYTES_MAX (8 * MIB)
#define RESERVE_SHARE 8
#define RESERVE_BYTES_LEAST (4 * MIB)
#define RESERVE_BYTES_MAX (32 * MIB)
#define SEGMENTS_PER_RESERVE 8
#define SHED_TRIES 500
#define SHED_PAUSE_MSEC 2

void log_set_size(struct receipt_log *log, uint64_t bytes)
{
    log->log_bytes = bytes;
    log->segment_bytes = MIN(log->log_bytes / SEGMENTS_PER_LOG, SEGMENT_BYTES_MAX);
    log->reserve.wanted_bytes =
        MIN(MAX(log->log_bytes / RESERVE_SHARE, RESERVE_BYTES_LEAST), RESERVE_BYTES_MAX);
}

/* Appends again what is still needed of the records before `position`. */
static int log_carry(struct receipt_log *log, uint64_t position)
{
    uint64_t new_position = segments_end(log->segments);
    struct log_entry *entry = NULL;
    AUTO_FREE char *lines = NULL;
    size_t size = 0;
    FILE *stream = must(open_memstream(&lines, &size));

    TAILQ_FOREACH (entry, &log->open.all, link)
        if (entry->position < position)
            record_print(&entry->begin, stream);
    used_ids_print(&log->ids, position, stream);
    if (fclose(stream) != 0)
        return -ENOMEM;
    if (size == 0)
        return 0;

    int r = segments_reserve(log->segments, size + log->end_bytes);
    if (r == 0)
        r = segments_append(log->segments, lines, size);
    if (r < 0)
        return r;
    TAILQ_FOREACH (entry, &log->open.all, link)
        if (entry->position < position)
            entry->position = new_position;
    used_ids_move(&log->ids, position, new_position);
    return 0;
}

int log_mend(struct receipt_log *log, enum check check)
{
    int r = segments_check(log->segments, check);

    indexer_wake(log->indexer);
    log->damaged |= r > 0;
    if (r < 0 || !log->damaged)
        return r;
    r = segments_reserve(log->segments, log->end_bytes);
    if (r == 0)
        r = log_carry(log, UINT64_MAX);
    log->damaged = r < 0;
    return r;
}

/* Stays two segments short of the bound: one for what is carried, one for the receipts to come. */
static int log_trim(struct receipt_log *log)
{
    struct segment_list view = segments_view(log->segments);
    uint64_t end = segments_end(log->segments);
    size_t count = 0;

    while (count + 1 < view.count &&
           end - view.items[count].start + 2 * log->segment_bytes > log->log_bytes)
        count++;
    if (count == 0)
        return 0;
    int r = log_carry(log, view.items[count].start);
    if (r == 0)
        segments_drop(log->segments, count);
    return r;
}

/* A log that lives on its reserve needs segments of which several fit there. */
static uint64_t log_segment_bytes(const struct receipt_log *log)
{
    const struct reserve *reserve = &log->reserve;

    return reserve_is_short(reserve)
               ? MIN(log->segment_bytes, reserve->goal_bytes / SEGMENTS_PER_RESERVE)
               : log->segment_bytes;
}

/* Mends, trims, and starts a segment with `room_bytes` if one is due. */
static int log_turn_over(struct receipt_log *log, uint64_t room_bytes)
{
    int r = log_mend(log, CHECK_LAST);

    if (r == 0)
        r = log_trim(log);
    if (r < 0)
        return r;
    struct segment_list view = segments_view(log->segments);
    const struct segment *last = &view.items[view.count - 1];
    if (last->end - last->start < log_segment_bytes(log))
        return 0;
    return segments_rotate(log->segments, room_bytes);
}

static int log_grow(struct receipt_log *log, uint64_t room_bytes)
{
    return segments_reserve(log->segments, room_bytes);
}

/* Puts what the log has freed into the reserve, before another can take it. */
static void log_refill(struct receipt_log *log)
{
    segments_settle(log->segments);
    reserve_take(&log->reserve);
}

/* Repeats a step that finds the disk full, with more and more of the reserve. */
static int log_draw(struct receipt_log *log, int (*step)(struct receipt_log *, uint64_t),
                    uint64_t argument, uint64_t kept_bytes)
{
    uint64_t before = log->reserve.bytes;
    int r = step(log, argument);

    while (r == -ENOSPC && reserve_give(&log->reserve, kept_bytes))
        r = step(log, argument);
    if (log->reserve.bytes < before)
        log_refill(log);
    return r;
}

/* Deletes the oldest segment, unless less than a segment's worth of receipts would be left. */
static bool log_shed(struct receipt_log *log)
{
    struct segment_list view = segments_view(log->segments);
    uint64_t before = log->reserve.bytes, goal = log->reserve.goal_bytes;

    if (before == 0 || log->shed_in_vain || view.count < 2 ||
        segments_end(log->segments) - view.items[1].start < goal / SEGMENTS_PER_RESERVE ||
        log_draw(log, log_carry, view.items[1].start, 0) < 0)
        return false;
    log_line(LOG_WARNING, "the disk of the receipt log is full, so its oldest receipts go early");
    segments_drop(log->segments, 1);
    log_refill(log);
    /* Its blocks are not free while a background job still reads it. */
    for (int i = 0; i < SHED_TRIES && log->reserve.bytes <= before; i++) {
        poll(NULL, 0, SHED_PAUSE_MSEC);
        reserve_take(&log->reserve);
    }
    log->shed_in_vain = log->reserve.bytes <= before;
    return true;
}

int log_make_room(struct receipt_log *log, uint64_t bytes)
{
    const struct reserve *reserve = &log->reserve;
    uint64_t room_bytes = bytes + log->end_bytes;
    uint64_t oldest = segments_view(log->segments).items[0].start;

    if (now_usec() - reserve->taken_usec >= USEC_PER_SEC)
        reserve_take(&log->reserve);
    int r = log_draw(log, log_turn_over, room_bytes, 0);
    if (reserve_is_short(reserve) && segments_view(log->segments).items[0].start != oldest)
        log_refill(log);
    if (r < 0 && (r != -ENOSPC || log->damaged)) /* else the last segment can grow for now */
        return r;
    do
        r = log_draw(log, log_grow, room_bytes, reserve->goal_bytes / 2);
    while (r == -ENOSPC && log_shed(log));
    log->shed_in_vain &= r < 0;
    indexer_spare_disk(log->indexer, reserve_is_short(reserve));
    return r;
}
