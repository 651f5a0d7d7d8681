#include "daemon/server/log/usage.h"

#include "daemon/server/log/walk.h"
#include "lib/text/timestamp.h"

#include <errno.h>

#define ROWS_MAX 2000

struct sum {
    const struct selection *selection;
    struct totals totals;
    uint64_t first_end_usec, damaged_bytes;
};

static bool sum_sees(const struct sum *sum, uid_t uid)
{
    return sum->selection->uid == 0 || sum->selection->uid == uid;
}

static void sum_add(struct sum *sum, const struct total *total)
{
    const char *tenant = sum->selection->tenant;

    sum->damaged_bytes += total->damaged_bytes;
    if (total->measured && (!tenant[0] || str_equal(tenant, total->tenant)))
        totals_add(&sum->totals, total);
}

static void sum_note(struct sum *sum, uint64_t end_usec, uint64_t damaged_bytes)
{
    if (sum->first_end_usec == 0)
        sum->first_end_usec = end_usec;
    sum->damaged_bytes += damaged_bytes;
}

static bool visit(void *data, const struct piece *piece)
{
    const struct record *record = &piece->record;
    struct sum *sum = data;

    sum_note(sum, piece_first_end_usec(piece), piece_damaged_bytes(piece));
    if (piece->kind == PIECE_RECORD && record->type == RECORD_END && sum_sees(sum, record->uid) &&
        record->at_usec >= sum->selection->since_usec) {
        struct total total = total_of_end(record);
        sum_add(sum, &total);
    }
    return false;
}

static int sum_segment(struct sum *sum, const struct segment_list *list, size_t number)
{
    const struct index *index = list->items[number].index;
    struct walk walk = { span_has_end_since, sum->selection->since_usec, false, visit, sum };
    uint64_t position = 0;

    if (index && index->head.whole.oldest_usec >= walk.since_usec) {
        sum_note(sum, index->head.whole.first_usec, index->head.whole.damaged_bytes);
        for (size_t i = 0; i < index->head.total_count; i++)
            if (sum_sees(sum, index->totals[i].uid))
                sum_add(sum, &index->totals[i]);
        position = index->head.whole.end;
    }
    return segment_walk(list, number, &position, &walk);
}

int usage_report(const struct segment_list *list, const struct selection *selection,
                 const char *cursor, json_t **ret_reply)
{
    struct sum sum = { .selection = selection };
    bool rotated = list->items[0].start > 0;
    int r = 0;

    for (size_t i = 0; i < list->count && r == 0; i++) {
        r = sum_segment(&sum, list, i);
        /* The segment was deleted meanwhile: the next one is now the oldest. */
        if (r == -ENOENT && i + 1 < list->count) {
            totals_done(&sum.totals);
            sum = (struct sum){ .selection = selection };
            rotated = true;
            r = 0;
        }
    }
    if (r == 0) {
        *ret_reply = must(json_object());
        totals_report(&sum.totals, cursor, ROWS_MAX, *ret_reply);
        reply_note_losses(*ret_reply, sum.damaged_bytes, rotated, sum.first_end_usec);
    }
    totals_done(&sum.totals);
    return r;
}

void reply_note_losses(json_t *reply, uint64_t damaged_bytes, bool rotated, uint64_t first_end_usec)
{
    uint64_t kept_usec = first_end_usec ? first_end_usec : realtime_usec();

    if (damaged_bytes > 0)
        json_object_set_new(reply, "damagedBytes", json_integer((json_int_t)damaged_bytes));
    if (rotated)
        json_object_set_new(reply, "keptSince", json_string(timestamp_format(kept_usec).text));
}
