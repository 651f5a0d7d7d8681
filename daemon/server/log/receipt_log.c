/* A call is logged twice: BEGIN before it may run, then END or VOID. A BEGIN that has neither at
 * the next start gets its END then, so a crash at any point leaves exactly one receipt. */
#include "daemon/server/log/receipt_log.h"

#include "daemon/server/base/log.h"
#include "daemon/server/log/recovery.h"
#include "daemon/server/log/room.h"
#include "proto/varlink/fields.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define OPEN_SHARE 4
/* Ids are bounded by the log's size, so that their ID records always fit in it. */
#define LOG_BYTES_PER_ID KIB
#define IDS_PER_UID_MAX (1024 * KIB)
/* How much longer than its BEGIN the END of a call that never got its turn can be. */
#define QUEUED_END_EXTRA (4 * KIB)

static struct log_entry *entry_new(struct receipt_log *log, const struct record *begin,
                                   uint64_t position, uint64_t end_bytes)
{
    struct log_entry *entry = entries_add(&log->open, begin, position);

    entry->end_bytes = end_bytes;
    log->end_bytes += end_bytes;
    log->begin_bytes += begin->receipt_size;
    return entry;
}

static void entry_mark_session(struct receipt_log *log, struct log_entry *entry, bool is_session)
{
    entry->is_session = is_session;
    log->session_bytes += is_session ? entry->begin.receipt_size : 0;
}

static void entry_free(struct receipt_log *log, struct log_entry *entry)
{
    log->end_bytes -= entry->end_bytes;
    log->begin_bytes -= entry->begin.receipt_size;
    log->session_bytes -= entry->is_session ? entry->begin.receipt_size : 0;
    entries_remove(&log->open, entry);
}

static int log_append(struct receipt_log *log, const struct record *record)
{
    AUTO_FREE char *line = NULL;
    size_t size = 0;
    FILE *stream = must(open_memstream(&line, &size));

    record_print(record, stream);
    return fclose(stream) != 0 ? -ENOMEM : segments_append(log->segments, line, size);
}

/* The text is good until the next use. */
static int log_dump_receipt(struct receipt_log *log, json_t *receipt, struct record *record)
{
    size_t size = json_dumpb(receipt, log->receipt_text, sizeof(log->receipt_text), JSON_COMPACT);

    if (size == 0 || size > sizeof(log->receipt_text))
        return -EMSGSIZE;
    record->receipt = log->receipt_text;
    record->receipt_size = size;
    return 0;
}

/* Not the usual code for the cause, which could pick an unrelated Varlink error. */
static int log_error(struct error *err, int r)
{
    if (r == -ENOSPC || r == -EDQUOT)
        return error_set(err, ENOSPC, "the disk of the receipt log is full: %s",
                         strerrordesc_np(-r));
    return error_set(err, EIO, "write the receipt log: %s", strerrordesc_np(-r));
}

/* Writes the END of `entry`, with the receipt in `end`, and frees the entry. */
static int entry_end(struct receipt_log *log, struct log_entry *entry, struct record *end)
{
    int mended = log_mend(log, CHECK_LAST);
    uint64_t position = segments_end(log->segments);

    end->type = RECORD_END;
    end->at_usec = realtime_usec();
    int r = log_append(log, end);
    if (end->chosen)
        used_ids_add(&log->ids, end, position);
    entry_free(log, entry);
    return r < 0 && mended < 0 ? mended : r;
}

static void on_left_open(void *data, const struct record *begin)
{
    entry_new(data, begin, begin->call, 0);
}

static int log_recover(struct receipt_log *log, const struct log_claims *claims, struct error *err)
{
    struct segment_list view = segments_view(log->segments);
    int r = recovery_run(&view, &log->ids, on_left_open, log, err);

    if (r < 0)
        return r;
    for (size_t i = 0; claims && i < claims->count; i++) {
        struct log_claim *claim = &claims->items[i];
        struct log_entry *entry = entries_find(&log->open, claim->uid, claim->id);
        if (entry && entry->end_bytes == 0) {
            claim->entry = entry;
            entry_mark_session(log, entry, claim->is_session);
            entry->end_bytes = RECORD_MAX;
            log->end_bytes += RECORD_MAX;
        }
    }
    for (struct log_entry *entry = TAILQ_FIRST(&log->open.all), *next; entry && r == 0;
         entry = next) {
        struct record end = entry->begin;
        next = TAILQ_NEXT(entry, link);
        if (entry->end_bytes == 0)
            r = entry_end(log, entry, &end);
    }
    return r < 0 ? log_error(err, r) : 0;
}

int receipt_log_open(struct event_base *base, const char *state_dir, log_folder_fn *open_folder,
                     const struct config *config, const struct log_claims *claims,
                     struct receipt_log **ret_log, struct error *err)
{
    struct receipt_log *log = must_calloc(1, sizeof(*log));

    log->reserve = (struct reserve){ .open_folder = open_folder, .dir_fd = -1 };
    entries_init(&log->open);
    TAILQ_INIT(&log->queries.all);
    used_ids_init(&log->ids);
    receipt_log_configure(log, config);
    int r = segments_open(base, state_dir, open_folder, &log->segments, err);
    if (r == 0) {
        log->indexer = indexer_new(base, log->segments, open_folder);
        r = log_recover(log, claims, err);
    }
    if (r < 0) {
        receipt_log_close(log);
        return r;
    }
    reserve_take(&log->reserve);
    log->queries.segments = log->segments;
    *ret_log = log;
    return 0;
}

void receipt_log_configure(struct receipt_log *log, const struct config *config)
{
    log_set_size(log, (uint64_t)config->log_bytes);
    log->ids.limit = MIN(log->log_bytes / LOG_BYTES_PER_ID, IDS_PER_UID_MAX);
    log->ids.window_usec = config->id_window_usec;
}

void receipt_log_close(struct receipt_log *log)
{
    if (!log)
        return;
    if (log->segments)
        log_mend(log, CHECK_ALL);
    entries_done(&log->open);
    used_ids_done(&log->ids);
    refusals_done(&log->refusals);
    indexer_free(log->indexer);
    segments_close(log->segments);
    fd_close(&log->reserve.dir_fd);
    free(log);
}

int receipt_log_check_id(struct receipt_log *log, uid_t uid, const char *id, struct error *err)
{
    if (entries_find(&log->open, uid, id))
        return error_set(err, EEXIST, "the call with the id %s has not ended yet", id);
    if (used_ids_find(&log->ids, uid, id))
        return error_set(err, EEXIST, "a call with the id %s has run; GetReceipt has its receipt",
                         id);
    if (!used_ids_has_room(&log->ids, uid))
        return error_set(err, EAGAIN,
                         "too many ids were chosen within idWindow; wait, or leave the id out");
    return 0;
}

static int log_begin(struct receipt_log *log, json_t *if_crashed, bool chosen_id, bool queued,
                     struct log_entry **entry, struct error *err)
{
    const char *id = json_string_value(json_object_get(if_crashed, "id"));
    const json_t *uid = json_object_get(if_crashed, "callerUid");
    struct record begin = { .type = RECORD_BEGIN, .at_usec = realtime_usec(), .chosen = chosen_id };

    if (!id || !record_id_valid(id) || !json_is_integer(uid))
        return error_set(err, EINVAL, "a receipt needs an id and a callerUid");
    bool is_session =
        json_equal(json_object_get(if_crashed, "session"), json_object_get(if_crashed, "id"));
    if (is_session && !*entry && log->session_bytes > log->log_bytes / OPEN_SHARE)
        return error_set(err, EAGAIN, "the receipt log has no room for more sessions; see logSize");
    snprintf(begin.id, sizeof(begin.id), "%s", id);
    begin.uid = (uid_t)json_integer_value(uid);

    int r = log_dump_receipt(log, if_crashed, &begin);
    uint64_t begin_bytes = RECORD_HEAD_MAX + begin.receipt_size;
    uint64_t end_bytes = queued ? begin_bytes + QUEUED_END_EXTRA : RECORD_MAX;
    if (r == 0)
        r = log_make_room(log, begin_bytes + end_bytes);
    uint64_t position = segments_end(log->segments);
    begin.call = *entry ? (*entry)->begin.call : position; /* no other call began there */
    if (r == 0)
        r = log_append(log, &begin);
    if (r < 0)
        return log_error(err, r);
    if (*entry)
        entry_free(log, *entry);
    *entry = entry_new(log, &begin, position, end_bytes);
    entry_mark_session(log, *entry, is_session);
    return 0;
}

int receipt_log_queue(struct receipt_log *log, json_t *if_crashed, bool chosen_id,
                      struct log_entry **entry, struct error *err)
{
    /* Open calls are never rotated away, so a long queue would push every receipt out. */
    if (log->begin_bytes - log->session_bytes > log->log_bytes / OPEN_SHARE)
        return error_set(err, EAGAIN,
                         "the receipt log has no room for more waiting calls; see logSize");
    return log_begin(log, if_crashed, chosen_id, true, entry, err);
}

int receipt_log_begin(struct receipt_log *log, json_t *if_crashed, bool chosen_id,
                      struct log_entry **entry, struct error *err)
{
    return log_begin(log, if_crashed, chosen_id, false, entry, err);
}

void receipt_log_void(struct receipt_log *log, struct log_entry *entry)
{
    struct record record = entry->begin;

    record.type = RECORD_VOID;
    record.at_usec = realtime_usec();
    record.receipt = NULL;
    log_mend(log, CHECK_LAST);
    int r = log_append(log, &record);
    if (r < 0)
        log_line(LOG_ERR, "write the receipt log: %s", strerrordesc_np(-r));
    entry_free(log, entry);
}

int receipt_log_end(struct receipt_log *log, struct log_entry *entry, json_t *receipt,
                    struct error *err)
{
    struct record end = entry->begin;

    /* A receipt that cannot be written leaves the one from BEGIN in its place. */
    int dumped = log_dump_receipt(log, receipt, &end);
    int r = entry_end(log, entry, &end);
    return r < 0 || dumped < 0 ? log_error(err, r < 0 ? r : dumped) : 0;
}

void receipt_log_count_refusals(struct receipt_log *log, const struct refusal_count *counts,
                                size_t count)
{
    log_mend(log, CHECK_LAST);
    int r = refusals_write(&log->refusals, segments_view(log->segments).dir_fd, counts, count);

    if (r < 0 && !log->loses_refusals)
        log_line(LOG_WARNING, "refusals are not counted in usage: %s", strerrordesc_np(-r));
    log->loses_refusals = r < 0;
}

static int log_get(struct receipt_log *log, struct asker asker, json_t *parameters,
                   struct error *err)
{
    static const struct field fields[] = {
        { "id", FIELD_STRING, true },
        { "callerUid", FIELD_INT, false },
        { 0 },
    };
    const char *id = "";
    json_int_t owner = asker.uid;

    int r = fields_check(parameters, fields, "", err);
    if (r < 0)
        return r;
    json_unpack(parameters, "{s:s,s?I}", "id", &id, "callerUid", &owner);
    if (!record_id_valid(id))
        return error_set(err, EINVAL, "id must be 1 to %d printable ASCII characters, no spaces",
                         RECORD_ID_MAX);
    if (owner < 0 || owner > UINT32_MAX)
        return error_set(err, EINVAL, "callerUid is not a uid");
    if (asker.uid != 0 && owner != asker.uid)
        return error_set(err, EPERM, "only root may name another callerUid");
    if (entries_find(&log->open, (uid_t)owner, id))
        return error_set(err, EAGAIN, "the call with the id %s has not ended yet", id);

    const struct used_id *used = used_ids_find(&log->ids, (uid_t)owner, id);
    return queries_get(&log->queries, asker, (uid_t)owner, id, used ? used->position : 0, err);
}

void receipt_log_get(struct receipt_log *log, uid_t uid, json_t *parameters, log_answer_fn *answer,
                     void *data)
{
    struct error err;

    log_mend(log, CHECK_NAMES);
    if (log_get(log, (struct asker){ uid, answer, data }, parameters, &err) < 0)
        answer(data, NULL, &err);
}

void receipt_log_read(struct receipt_log *log, uid_t uid, json_t *parameters, log_answer_fn *answer,
                      void *data)
{
    struct error err;

    log_mend(log, json_object_get(parameters, "since") ? CHECK_NAMES : CHECK_ALL);
    if (queries_read(&log->queries, (struct asker){ uid, answer, data }, parameters, &err) < 0)
        answer(data, NULL, &err);
}

void receipt_log_usage(struct receipt_log *log, uid_t uid, json_t *parameters,
                       log_answer_fn *answer, void *data)
{
    struct error err;

    log_mend(log, CHECK_ALL);
    if (queries_usage(&log->queries, (struct asker){ uid, answer, data }, parameters, &err) < 0)
        answer(data, NULL, &err);
}
