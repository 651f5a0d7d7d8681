/* Each uid has one search running at a time, so that a busy reader delays only itself. */
#include "daemon/server/log/query.h"

#include "daemon/server/base/background.h"
#include "daemon/server/log/rows.h"
#include "daemon/server/log/usage.h"
#include "daemon/server/log/walk.h"
#include "proto/varlink/fields.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define QUERIES_MAX 4096
#define QUERIES_PER_UID_MAX 1024
/* One ReadReceipts stops at the first of these. */
#define READ_RECEIPTS_MAX 1000
#define READ_REPLY_BYTES (512 * KIB)
#define READ_SCAN_BYTES (8 * MIB)

struct query {
    TAILQ_ENTRY(query) link; /* these two are not for the thread */
    struct queries *queue;

    background_fn *work;
    struct asker asker;
    struct segment_list list;
    uint64_t position;
    json_t *reply; /* NULL: see `err` */
    struct error err;

    /* GetReceipt */
    uid_t owner;
    char id[RECORD_ID_MAX + 1];

    /* ReadReceipts and GetUsage */
    struct selection selection;
    char usage_cursor[ROW_NAME_MAX + 1];

    /* ReadReceipts */
    bool has_cursor;
    uint32_t identity;
    uint64_t first_end_usec, scanned_bytes;
    size_t limit, reply_bytes;
    uint64_t damaged_bytes;
    json_t *receipts;
};

static bool get_visit(void *data, const struct piece *piece)
{
    const struct record *record = &piece->record;
    struct query *query = data;

    if (piece->kind != PIECE_RECORD || record->type != RECORD_END || record->uid != query->owner ||
        !str_equal(record->id, query->id))
        return false;
    json_t *receipt = record_receipt(record);
    if (receipt) {
        json_decref(query->reply);
        query->reply = must(json_pack("{s:o}", "receipt", receipt));
    }
    return false;
}

static bool get_visit_one(void *data, const struct piece *piece)
{
    get_visit(data, piece);
    return true;
}

static int get_indexed(struct query *query, size_t number)
{
    const struct segment *segment = &query->list.items[number];
    const struct index_key *keys = NULL;
    size_t count = index_find(segment->index, query->owner, query->id, &keys);
    uint64_t position = 0;
    int r = 0;

    if (count == 0)
        return 0;
    for (size_t i = count; i > 0 && r >= 0 && !query->reply; i--) {
        position = segment->start + keys[i - 1].offset;
        r = segment_scan(&query->list, number, false, &position, get_visit_one, query);
    }
    if (r < 0 || query->reply)
        return MIN(r, 0);
    /* The file may have been edited within the last second, and the receipt moved. */
    position = 0;
    return segment_scan(&query->list, number, false, &position, get_visit, query);
}

static int get_scan(struct query *query, uint64_t from)
{
    int r = 0;

    for (size_t i = query->list.count; i > 0 && r == 0 && !query->reply; i--) {
        const struct segment *segment = &query->list.items[i - 1];
        uint64_t position = MAX(from, segment_indexed_end(segment));

        r = segment_scan(&query->list, i - 1, false, &position, get_visit, query);
        if (r == 0 && !query->reply && segment->index && from < segment->end)
            r = get_indexed(query, i - 1);
    }
    return r;
}

static void get_work(void *data)
{
    struct query *query = data;
    int r = get_scan(query, query->position);

    /* After damage, every id is written again, later than its END. */
    if (r == 0 && !query->reply && query->position > 0)
        r = get_scan(query, 0);
    if (r < 0 && r != -ENOENT)
        error_set(&query->err, EIO, "read the receipt log: %s", strerrordesc_np(-r));
    else
        error_set(&query->err, ESRCH, "the log holds no receipt with the id %s", query->id);
}

static void read_take(struct query *query, const struct record *record)
{
    const struct selection *wanted = &query->selection;

    if (!selection_has_head(wanted, record) ||
        !memmem(record->receipt, record->receipt_size, wanted->tenant, strlen(wanted->tenant)) ||
        !memmem(record->receipt, record->receipt_size, wanted->outcome, strlen(wanted->outcome)))
        return;

    json_t *receipt = record_receipt(record);
    const char *tenant = field_string(receipt, "tenant", NULL);
    if (!tenant) {
        query->damaged_bytes += record->receipt_size;
    } else if (selection_has_names(wanted, tenant, field_string(receipt, "outcome", "")) &&
               selection_has_labels(wanted, receipt)) {
        json_array_append(query->receipts, receipt);
        query->reply_bytes += record->receipt_size;
    }
    json_decref(receipt);
}

static bool read_visit(void *data, const struct piece *piece)
{
    struct query *query = data;

    if (piece->kind == PIECE_RECORD && piece->record.type == RECORD_END)
        read_take(query, &piece->record);
    if (query->first_end_usec == 0)
        query->first_end_usec = piece_first_end_usec(piece);
    query->damaged_bytes += piece_damaged_bytes(piece);
    query->scanned_bytes += piece->text ? piece->size : 0;
    return json_array_size(query->receipts) >= query->limit ||
           query->reply_bytes >= READ_REPLY_BYTES || query->scanned_bytes >= READ_SCAN_BYTES;
}

/* An index finds an id by its caller, so root, who reads everyone's, tries each that it has. */
static bool may_have_id(const struct index *index, const struct selection *wanted)
{
    const struct index_key *keys = NULL;

    if (!index || !wanted->id[0])
        return true;
    for (size_t i = 0; i < index->head.total_count; i++)
        if (selection_has_caller(wanted, index->totals[i].uid) &&
            index_find(index, index->totals[i].uid, wanted->id, &keys) > 0)
            return true;
    return false;
}

/* Syncs what it reads, so that neither a receipt nor a cursor that a reader holds can be taken back
 * by a power cut. Gives the position where it began. */
static int read_scan(struct query *query, uint64_t *ret_start)
{
    const struct segment_list *list = &query->list;
    const struct selection *wanted = &query->selection;
    struct walk walk = { NULL, wanted->since_usec, true, read_visit, query, wanted->until_usec };
    int r = 0;

    if (!query->has_cursor)
        query->position = list->items[0].start;
    else if (query->identity != list->identity ||
             query->position > list->items[list->count - 1].end)
        return error_set(&query->err, ESTALE, "the cursor is not from this receipt log");
    else if (query->position < list->items[0].start)
        r = -ENOENT;

    *ret_start = query->position;
    for (size_t i = 0; i < list->count && r == 0; i++) {
        walk.wanted =
            may_have_id(list->items[i].index, wanted) ? span_has_end_since : span_is_never_wanted;
        r = segment_walk(list, i, &query->position, &walk);
        /* The oldest segment was deleted meanwhile: the next one is now the oldest. */
        if (r == -ENOENT && !query->has_cursor && query->position == *ret_start &&
            i + 1 < list->count) {
            query->position = *ret_start = list->items[i + 1].start;
            r = 0;
        }
    }
    if (r == -ENOENT)
        return error_set(&query->err, ESTALE,
                         "receipts after this cursor have been rotated away; read without a cursor "
                         "for the oldest that are kept");
    return r < 0 ? error_set(&query->err, EIO, "read the receipt log: %s", strerrordesc_np(-r)) : 0;
}

static void read_work(void *data)
{
    struct query *query = data;
    const struct segment_list *list = &query->list;
    uint64_t start = 0;

    query->receipts = must(json_array());
    if (read_scan(query, &start) < 0) {
        json_decref(query->receipts);
        return;
    }
    query->reply = must(json_pack("{s:o,s:s,s:b}", "receipts", query->receipts, "cursor",
                                  position_format(list->identity, query->position, "").text,
                                  "atEnd", query->position == list->items[list->count - 1].end));
    reply_note_losses(query->reply, query->damaged_bytes, !query->has_cursor && start > 0,
                      query->first_end_usec);
}

static void usage_work(void *data)
{
    struct query *query = data;
    int r = usage_report(&query->list, &query->selection, query->usage_cursor, &query->reply);

    if (r < 0)
        error_set(&query->err, EIO, "read the receipt log: %s", strerrordesc_np(-r));
}

static void query_done(void *data);

static void no_work(UNUSED void *data)
{
}

static void query_start(struct query *query)
{
    int r = segments_copy(query->queue->segments, &query->list);

    if (r < 0)
        error_set(&query->err, EAGAIN, "read the receipt log: %s", strerrordesc_np(-r));
    background_run(r < 0 ? no_work : query->work, query_done, query);
}

static void query_done(void *data)
{
    AUTO_FREE struct query *query = data;
    struct query *next = TAILQ_NEXT(query, link);

    while (next && next->asker.uid != query->asker.uid)
        next = TAILQ_NEXT(next, link);
    TAILQ_REMOVE(&query->queue->all, query, link);
    segment_list_done(&query->list);
    selection_done(&query->selection);
    if (next)
        query_start(next);
    query->asker.answer(query->asker.data, query->reply, query->reply ? NULL : &query->err);
}

/* Takes the selection of `wanted`. */
static int queries_add(struct queries *queries, struct query *wanted, struct error *err)
{
    struct query *query = NULL;
    size_t total = 0;
    size_t own = 0;

    TAILQ_FOREACH (query, &queries->all, link) {
        total++;
        own += query->asker.uid == wanted->asker.uid;
    }
    if (own >= QUERIES_PER_UID_MAX || (own > 0 && total >= QUERIES_MAX)) {
        selection_done(&wanted->selection);
        return error_set(err, EAGAIN, "too many reads of the receipt log are waiting");
    }

    query = must_calloc(1, sizeof(*query));
    *query = *wanted;
    query->queue = queries;
    query->list.dir_fd = -1;
    TAILQ_INSERT_TAIL(&queries->all, query, link);
    if (own == 0)
        query_start(query);
    return 0;
}

int queries_get(struct queries *queries, struct asker asker, uid_t owner, const char *id,
                uint64_t position, struct error *err)
{
    struct query query = { .work = get_work, .asker = asker, .owner = owner, .position = position };

    snprintf(query.id, sizeof(query.id), "%s", id);
    return queries_add(queries, &query, err);
}

int queries_read(struct queries *queries, struct asker asker, json_t *parameters, struct error *err)
{
    static const struct field fields[] = {
        { "cursor", FIELD_STRING, false },
        { "since", FIELD_STRING, false },
        { "until", FIELD_STRING, false },
        { "tenant", FIELD_STRING, false },
        { "id", FIELD_STRING, false },
        { "outcome", FIELD_STRING, false },
        { "labels", FIELD_OBJECT, false },
        { "limit", FIELD_INT, false },
        { 0 },
    };
    const char *cursor = NULL;
    json_int_t limit = READ_RECEIPTS_MAX;

    int r = fields_check(parameters, fields, "", err);
    if (r < 0)
        return r;
    if (parameters)
        json_unpack(parameters, "{s?s,s?I}", "cursor", &cursor, "limit", &limit);

    struct query query = { .work = read_work, .asker = asker, .has_cursor = cursor != NULL };
    if (cursor && !position_parse(cursor, "", &query.identity, &query.position))
        return error_set(err, EINVAL, "cursor is not one that ReadReceipts gave");
    if (limit < 1)
        return error_set(err, EINVAL, "limit must be at least 1");
    if (selection_parse(&query.selection, asker.uid, parameters, err) < 0)
        return -err->code;
    query.limit = (size_t)MIN(limit, READ_RECEIPTS_MAX);
    return queries_add(queries, &query, err);
}

int queries_usage(struct queries *queries, struct asker asker, json_t *parameters,
                  struct error *err)
{
    static const struct field fields[] = {
        { "since", FIELD_STRING, false },  { "until", FIELD_STRING, false },
        { "tenant", FIELD_STRING, false }, { "outcome", FIELD_STRING, false },
        { "labels", FIELD_OBJECT, false }, { "groupBy", FIELD_ARRAY, false },
        { "cursor", FIELD_STRING, false }, { 0 },
    };
    struct query query = { .work = usage_work, .asker = asker };

    if (fields_check(parameters, fields, "", err) < 0)
        return -err->code;
    const char *cursor = json_string_value(json_object_get(parameters, "cursor"));
    if (cursor && (strspn(cursor, "0123456789") != 10 || strlen(cursor) > ROW_NAME_MAX))
        return error_set(err, EINVAL, "cursor is not one that GetUsage gave");
    if (selection_parse(&query.selection, asker.uid, parameters, err) < 0)
        return -err->code;
    snprintf(query.usage_cursor, sizeof(query.usage_cursor), "%s", cursor ? cursor : "");
    return queries_add(queries, &query, err);
}
