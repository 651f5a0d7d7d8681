/* Damage must not give a call a second receipt. So an END finds its BEGIN by the id as well as by
 * the call's number, and a call whose END may be what is damaged is not taken for interrupted. */
#include "daemon/server/log/recovery.h"

#include "daemon/server/base/log.h"
#include "daemon/server/log/entries.h"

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

static int read_all(struct recovery *recovery, const struct segment_list *list, struct error *err)
{
    uint64_t position = 0;

    for (size_t i = 0; i < list->count; i++) {
        AUTO_FREE char *path = segment_path(list, list->items[i].start);

        recovery->segment = list->items[i].start;
        recovery->damaged_bytes = 0;
        int r = segment_scan(list, i, false, &position, visit, recovery);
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

int recovery_run(const struct segment_list *list, struct used_ids *ids,
                 void (*left_open)(void *data, const struct record *begin), void *data,
                 struct error *err)
{
    struct recovery recovery = { .ids = ids };
    struct log_entry *call = NULL;

    entries_init(&recovery.open);
    int r = read_all(&recovery, list, err);
    TAILQ_FOREACH (call, &recovery.open.all, link) {
        if (r == 0 && call->may_have_ended) {
            log_line(LOG_WARNING, "the receipt of call %s of uid %u is lost to damage in the log",
                     call->begin.id, call->begin.uid);
            remember_id(&recovery, call->begin, realtime_usec(), call->position);
        } else if (r == 0) {
            left_open(data, &call->begin);
        }
    }
    entries_done(&recovery.open);
    return r;
}
