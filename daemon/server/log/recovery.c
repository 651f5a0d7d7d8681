/* Damage must not give a call a second receipt. So an END finds its BEGIN by the id as well as by
 * the call's number, and a call whose END may be what is damaged is not taken for interrupted.
 *
 * A segment with a regular index is read only where it has ids within the window. */
#include "daemon/server/log/recovery.h"

#include "daemon/server/base/log.h"
#include "daemon/server/log/entries.h"
#include "daemon/server/log/walk.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct recovery {
    struct entries open;
    struct used_ids *ids;
    uint64_t segment;       /* the start of the one that is being read */
    uint64_t damaged_bytes; /* in it */
    bool ends_later;        /* a record of a later version has none of ours after it */
    uint64_t later_segment;
};

static void remember_id(struct recovery *recovery, struct record record, uint64_t at_usec,
                        uint64_t position)
{
    record.at_usec = MAX(record.at_usec, at_usec);
    if (record.chosen)
        used_ids_add(recovery->ids, &record, position);
}

static void take_record(struct recovery *recovery, const struct record *record, uint64_t position)
{
    struct log_entry *call =
        record->type == RECORD_ID ? NULL : entries_match(&recovery->open, record);
    uint64_t began_usec = call ? call->begin.at_usec : 0;

    if (record->type == RECORD_END || record->type == RECORD_ID)
        remember_id(recovery, *record, began_usec, position);
    if (record->type == RECORD_END && call &&
        (call->begin.uid != record->uid || !str_equal(call->begin.id, record->id)))
        remember_id(recovery, call->begin, record->at_usec, position);
    entries_remove(&recovery->open, call);
    if (record->type == RECORD_BEGIN)
        entries_add(&recovery->open, record, position);
}

/* An END has the id in its head and in its receipt, so one of the two is likely to be whole. */
static bool names_call(const struct piece *piece, const struct log_entry *call)
{
    json_auto_t *id = json_string(call->begin.id);
    AUTO_FREE char *quoted = must(json_dumps(id, JSON_ENCODE_ANY));
    AUTO_FREE char *member = must_printf("\"id\":%s", quoted);

    return memmem(piece->text, piece->size, member, strlen(member)) != NULL;
}

static void take_damage(struct recovery *recovery, const struct piece *piece)
{
    struct log_entry *call = NULL;
    bool is_blank = piece->kind == PIECE_MISSING || strlen(piece->text) < piece->size; /* NULs */
    bool of_open_call = false;

    TAILQ_FOREACH (call, &recovery->open.all, link)
        if (is_blank || names_call(piece, call))
            call->may_have_ended = of_open_call = true;
    recovery->damaged_bytes += piece->size;
    if (piece->kind == PIECE_LATER && !of_open_call) {
        recovery->ends_later = true;
        recovery->later_segment = recovery->segment;
    }
}

static bool visit(void *data, const struct piece *piece)
{
    struct recovery *recovery = data;

    if (piece->kind == PIECE_RECORD) {
        recovery->ends_later = false;
        take_record(recovery, &piece->record, piece->position);
    } else if (piece->kind != PIECE_TORN) {
        take_damage(recovery, piece);
    }
    return false;
}

/* The index has told about the calls, so only the ids are left, and a gap after the segment. */
static bool visit_ids(void *data, const struct piece *piece)
{
    if (piece->kind == PIECE_RECORD && record_uses_id(&piece->record))
        remember_id(data, piece->record, 0, piece->position);
    else if (piece_damaged_bytes(piece) > 0)
        take_damage(data, piece);
    return false;
}

/* Returns false if the segment has to be read after all: it may use the id of an open call anew. */
static bool take_crossings(struct recovery *recovery, const struct index *index)
{
    const struct crossing *crossing = index->crossings;
    const struct crossing *end = crossing + index->head.crossing_count;
    const struct index_key *keys = NULL;
    const struct log_entry *call = NULL;

    for (; crossing < end && crossing->record.type != RECORD_BEGIN; crossing++)
        take_record(recovery, &crossing->record, crossing->position);
    TAILQ_FOREACH (call, &recovery->open.all, link)
        if (index_find(index, call->begin.uid, call->begin.id, &keys) > 0)
            return false;
    for (; crossing < end; crossing++)
        take_record(recovery, &crossing->record, crossing->position);
    return true;
}

static int read_segment(struct recovery *recovery, const struct segment_list *list, size_t number)
{
    const struct index *index = list->items[number].index;
    int64_t since_usec = (int64_t)realtime_usec() - recovery->ids->window_usec;
    struct walk walk = {
        span_has_chosen_id_since, (uint64_t)MAX(since_usec, 0), false, visit_ids, recovery,
        .until_usec = 0
    };
    uint64_t position = 0;

    if (!index || !index->head.regular || !take_crossings(recovery, index))
        return segment_scan(list, number, false, &position, visit, recovery);
    recovery->ends_later = false;
    return segment_walk(list, number, &position, &walk);
}

static int read_all(struct recovery *recovery, const struct segment_list *list, struct error *err)
{
    for (size_t i = 0; i < list->count; i++) {
        AUTO_FREE char *path = segment_path(list, list->items[i].start);

        recovery->segment = list->items[i].start;
        recovery->damaged_bytes = 0;
        int r = read_segment(recovery, list, i);
        if (r < 0)
            return error_system(err, -r, "read %s", path);
        if (list->items[i].grown)
            log_line(LOG_WARNING, "%s has grown since it was completed", path);
        if (recovery->damaged_bytes > 0 && !recovery->ends_later)
            log_line(LOG_WARNING,
                     "%" PRIu64 " bytes in or after %s are damaged or missing, and are skipped",
                     recovery->damaged_bytes, path);
    }
    if (!recovery->ends_later)
        return 0;
    AUTO_FREE char *path = segment_path(list, recovery->later_segment);
    return error_set(err, EPROTONOSUPPORT, "%s was written by a later version of tooljail", path);
}

struct handover {
    left_open_fn *left_open;
    void *data;
    struct log_entry *call;
};

static bool visit_begin(void *data, const struct piece *piece)
{
    struct handover *handover = data;

    if (piece->kind == PIECE_RECORD && piece->record.type == RECORD_BEGIN &&
        str_equal(piece->record.id, handover->call->begin.id)) {
        handover->left_open(handover->data, &piece->record);
        handover->call->may_have_ended = false;
    }
    return true;
}

/* A call that came from an index has its receipt only in the segment. */
static int hand_over(const struct segment_list *list, struct handover *handover, struct error *err)
{
    struct log_entry *call = handover->call;
    uint64_t position = call->position;

    if (call->begin.receipt) {
        handover->left_open(handover->data, &call->begin);
        return 0;
    }
    call->may_have_ended = true; /* unless its BEGIN is found */
    int r = segment_scan(list, segment_at(list, position), false, &position, visit_begin, handover);
    return r < 0 ? error_system(err, -r, "read the receipt log in %s", list->state_dir) : 0;
}

int recovery_run(const struct segment_list *list, struct used_ids *ids, left_open_fn *left_open,
                 void *data, struct error *err)
{
    struct recovery recovery = { .ids = ids };

    entries_init(&recovery.open);
    int r = read_all(&recovery, list, err);
    for (struct log_entry *call = TAILQ_FIRST(&recovery.open.all); call && r == 0;
         call = TAILQ_NEXT(call, link)) {
        if (!call->may_have_ended)
            r = hand_over(list, &(struct handover){ left_open, data, call }, err);
        if (r == 0 && call->may_have_ended) {
            log_line(LOG_WARNING, "the receipt of call %s of uid %u is lost to damage in the log",
                     call->begin.id, call->begin.uid);
            remember_id(&recovery, call->begin, realtime_usec(), call->position);
        }
    }
    entries_done(&recovery.open);
    return r;
}
