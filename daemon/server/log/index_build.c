#include "daemon/server/log/index_build.h"

#include "daemon/server/log/entries.h"

#include <fcntl.h>
#include <stdlib.h>

#define SPAN_BYTES (64 * KIB)

struct build {
    const struct segment *segment;
    struct index_head head;
    struct span span; /* the one that is being filled */
    struct pack spans, keys, crossings;
    struct totals totals;
    struct entries open;
    bool has_records;
};

static struct span span_empty(uint64_t position)
{
    return (struct span){ .start = position, .end = position, .oldest_usec = UINT64_MAX };
}

static void span_extend(struct span *span, const struct piece *piece, uint64_t end)
{
    const struct record *record = &piece->record;

    span->end = end;
    if (piece->kind != PIECE_RECORD) {
        span->damaged_bytes += piece->kind == PIECE_TORN ? 0 : piece->size;
        return;
    }
    if (record_uses_id(record))
        span->chosen_usec = MAX(span->chosen_usec, record->at_usec);
    if (record->type != RECORD_END)
        return;
    if (span->first_usec == 0)
        span->first_usec = record->at_usec;
    span->oldest_usec = MIN(span->oldest_usec, record->at_usec);
    span->newest_usec = MAX(span->newest_usec, record->at_usec);
}

static void add_crossing(struct build *build, const struct record *record, uint64_t position)
{
    struct crossing crossing = { position, *record };

    pack_bytes(&build->crossings, &crossing, sizeof(crossing));
}

/* A call's number is the position of its first BEGIN. Any other record without a BEGIN before it
 * in this segment goes on from an earlier one. */
static void follow_call(struct build *build, struct record record, uint64_t position)
{
    struct log_entry *call = entries_match(&build->open, &record);

    record.receipt = NULL;
    record.receipt_size = 0;
    if (call && (call->begin.uid != record.uid || !str_equal(call->begin.id, record.id) ||
                 (record.type == RECORD_END && call->begin.at_usec > record.at_usec)))
        build->head.regular = false;
    if (!call && (record.type != RECORD_BEGIN || record.call != position)) {
        struct record closing = record;
        closing.type = record.type == RECORD_END ? RECORD_END : RECORD_VOID;
        add_crossing(build, &closing, position);
    }
    entries_remove(&build->open, call);
    if (record.type == RECORD_BEGIN)
        entries_add(&build->open, &record, position);
}

static void take_record(struct build *build, const struct record *record, uint64_t position)
{
    build->has_records = true;
    if (record->type == RECORD_END || record->type == RECORD_VOID) {
        struct index_key key = { (uint32_t)hash_id(build->head.key, record->uid, record->id),
                                 (uint32_t)(position - build->segment->start) };
        pack_bytes(&build->keys, &key, sizeof(key));
    }
    if (record->type == RECORD_END) {
        struct total total = total_of_end(record);
        totals_add(&build->totals, &total);
    }
    if (record->type != RECORD_ID && build->head.complete)
        follow_call(build, *record, position);
}

static bool visit(void *data, const struct piece *piece)
{
    struct build *build = data;
    uint64_t end = MIN(piece->position + piece->size, build->segment->end);

    if (piece->kind == PIECE_MISSING)
        return true;
    /* The open segment may end inside a line that is yet to be closed. */
    if (!build->head.complete && piece->text[end - piece->position - 1] != '\n')
        return true;
    if (build->span.end - build->span.start >= SPAN_BYTES) {
        pack_bytes(&build->spans, &build->span, sizeof(build->span));
        build->span = span_empty(piece->position);
    }
    span_extend(&build->span, piece, end);
    span_extend(&build->head.whole, piece, end);
    if (piece->kind == PIECE_RECORD)
        take_record(build, &piece->record, piece->position);
    return false;
}

/* Every index has a span, though that may be empty. */
static void build_resume(struct build *build, const struct index *index)
{
    const struct index_head *head = &index->head;

    build->head.key = head->key;
    build->head.whole = head->whole;
    build->span = index->spans[head->span_count - 1];
    pack_bytes(&build->spans, index->spans, (head->span_count - 1) * sizeof(*index->spans));
    pack_bytes(&build->keys, index->keys, head->key_count * sizeof(*index->keys));
    for (size_t i = 0; i < head->total_count; i++)
        totals_add(&build->totals, &index->totals[i]);
}

static int key_compare(const void *a, const void *b)
{
    const struct index_key *first = a;
    const struct index_key *second = b;

    if (first->hash != second->hash)
        return first->hash < second->hash ? -1 : 1;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

/* Returns the number of items. */
static size_t body_add(struct pack *body, const struct pack *array, size_t item_size)
{
    pack_bytes(body, array->data, array->size);
    return array->size / item_size;
}

static struct index *build_finish(struct build *build)
{
    struct index_head *head = &build->head;
    const struct log_entry *call = NULL;
    struct pack body = { 0 };

    pack_bytes(&build->spans, &build->span, sizeof(build->span));
    if (build->keys.size > 0)
        qsort(build->keys.data, build->keys.size / sizeof(struct index_key),
              sizeof(struct index_key), key_compare);
    TAILQ_FOREACH (call, &build->open.all, link)
        add_crossing(build, &call->begin, call->position);
    if (!build->has_records || head->whole.damaged_bytes > 0)
        head->regular = false;

    head->span_count = body_add(&body, &build->spans, sizeof(struct span));
    head->key_count = body_add(&body, &build->keys, sizeof(struct index_key));
    head->total_count = body_add(&body, &build->totals.items, sizeof(struct total));
    head->crossing_count = body_add(&body, &build->crossings, sizeof(struct crossing));
    struct index *index = index_new(head, &body);
    free(body.data);
    return index;
}

struct index *index_build(const struct segment_list *list, size_t number)
{
    const struct segment *segment = &list->items[number];
    struct build build = { .segment = segment, .span = span_empty(segment->start) };
    struct index *index = NULL;
    struct stat status;

    /* The stamp comes first, so that a change during the scan makes the index stale. */
    if (segment_stat(list, segment->start, &status) < 0)
        return NULL;
    build.head.stamp = stamp_of(&status);
    build.head.key = hash_key_random();
    build.head.whole = build.span;
    build.head.complete = build.head.regular = number + 1 < list->count;
    entries_init(&build.open);
    if (segment->index && !build.head.complete)
        build_resume(&build, segment->index);

    uint64_t position = build.span.end;
    int r = segment_scan(list, number, true, &position, visit, &build);
    if (r >= 0 && (!build.head.complete || build.span.end == segment->end))
        index = build_finish(&build);
    entries_done(&build.open);
    totals_done(&build.totals);
    free(build.spans.data);
    free(build.keys.data);
    free(build.crossings.data);
    return index;
}
