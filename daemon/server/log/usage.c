#include "daemon/server/log/usage.h"

#include "daemon/server/log/refusals.h"
#include "daemon/server/log/rows.h"
#include "daemon/server/log/walk.h"
#include "lib/text/timestamp.h"

#include <errno.h>

struct sum {
    const struct selection *selection;
    struct rows rows;
    uint64_t first_end_usec, damaged_bytes;
};

/* `receipt` is NULL for an index's total. */
static void sum_add(struct sum *sum, const struct total *total, const json_t *receipt)
{
    sum->damaged_bytes += total->damaged_bytes;
    if (total->measured && selection_has_names(sum->selection, total->tenant, total->outcome) &&
        selection_has_labels(sum->selection, receipt))
        rows_add_total(&sum->rows, total, json_object_get(receipt, "labels"));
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
    if (piece->kind == PIECE_RECORD && record->type == RECORD_END &&
        selection_has_head(sum->selection, record)) {
        json_auto_t *receipt = record_receipt(record);
        struct total total = total_of_receipt(record, receipt);
        sum_add(sum, &total, receipt);
    }
    return false;
}

/* An index knows no labels, and no times within its totals. */
static bool can_use_totals(const struct selection *selection, const struct span *whole)
{
    return !selection->labels && !selection->group_by &&
           whole->oldest_usec >= selection->since_usec &&
           (selection->until_usec == 0 || whole->newest_usec < selection->until_usec);
}

static int sum_segment(struct sum *sum, const struct segment_list *list, size_t number)
{
    const struct selection *wanted = sum->selection;
    const struct index *index = list->items[number].index;
    struct walk walk = { span_has_end_since, wanted->since_usec, false, visit, sum,
                         wanted->until_usec };
    uint64_t position = 0;

    if (index && can_use_totals(wanted, &index->head.whole)) {
        sum_note(sum, index->head.whole.first_usec, index->head.whole.damaged_bytes);
        for (size_t i = 0; i < index->head.total_count; i++)
            if (selection_has_caller(wanted, index->totals[i].uid))
                sum_add(sum, &index->totals[i], NULL);
        position = index->head.whole.end;
    }
    return segment_walk(list, number, &position, &walk);
}

/* A refusal has no outcome and no labels. */
static void visit_refusals(void *data, const struct refusal_count *refused)
{
    struct sum *sum = data;
    const struct selection *wanted = sum->selection;

    if (selection_has_caller(wanted, refused->uid) &&
        selection_has_time(wanted, refused->at_usec) &&
        selection_has_names(wanted, refused->tenant, "") && !wanted->labels)
        rows_add_refusals(&sum->rows, refused->uid, refused->tenant, refused->error,
                          refused->count);
}

int usage_report(const struct segment_list *list, const struct selection *selection,
                 const char *cursor, json_t **ret_reply)
{
    struct sum sum = { .selection = selection,
                       .rows = { cursor, .group_by = selection->group_by } };
    bool rotated = list->items[0].start > 0;
    int r = 0;

    for (size_t i = 0; i < list->count && r == 0; i++) {
        r = sum_segment(&sum, list, i);
        /* The segment was deleted meanwhile: the next one is now the oldest. */
        if (r == -ENOENT && i + 1 < list->count) {
            rows_done(&sum.rows);
            sum.first_end_usec = sum.damaged_bytes = 0;
            rotated = true;
            r = 0;
        }
    }
    if (r == 0)
        r = refusals_read(list->dir_fd, selection->since_usec, selection->until_usec,
                          visit_refusals, &sum, &sum.damaged_bytes);
    if (r == 0) {
        *ret_reply = must(json_object());
        rows_report(&sum.rows, *ret_reply);
        reply_note_losses(*ret_reply, sum.damaged_bytes, rotated, sum.first_end_usec);
    }
    rows_done(&sum.rows);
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
