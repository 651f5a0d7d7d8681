#include "daemon/server/log/entries.h"

#include <stdlib.h>
#include <string.h>

#define BUCKETS_LEAST 64

struct bucket {
    LIST_HEAD(, log_entry) ids, numbers;
};

static struct bucket *id_bucket(const struct entries *entries, uid_t uid, const char *id)
{
    return &entries->buckets[hash_id(entries->key, uid, id) % entries->bucket_count];
}

static struct bucket *number_bucket(const struct entries *entries, uint64_t call)
{
    return &entries->buckets[hash_bytes(entries->key, &call, sizeof(call)) % entries->bucket_count];
}

static void entry_link(struct entries *entries, struct log_entry *entry)
{
    struct bucket *of_id = id_bucket(entries, entry->begin.uid, entry->begin.id);
    struct bucket *of_number = number_bucket(entries, entry->begin.call);

    LIST_INSERT_HEAD(&of_id->ids, entry, by_id);
    LIST_INSERT_HEAD(&of_number->numbers, entry, by_number);
}

static void entries_resize(struct entries *entries, size_t bucket_count)
{
    struct log_entry *entry = NULL;

    free(entries->buckets);
    entries->buckets = must_calloc(bucket_count, sizeof(*entries->buckets));
    entries->bucket_count = bucket_count;
    TAILQ_FOREACH (entry, &entries->all, link)
        entry_link(entries, entry);
}

void entries_init(struct entries *entries)
{
    *entries = (struct entries){ .key = hash_key_random() };
    TAILQ_INIT(&entries->all);
    entries_resize(entries, BUCKETS_LEAST);
}

void entries_done(struct entries *entries)
{
    for (struct log_entry *entry = TAILQ_FIRST(&entries->all), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        free(entry);
    }
    free(entries->buckets);
}

struct log_entry *entries_add(struct entries *entries, const struct record *begin,
                              uint64_t position)
{
    struct log_entry *entry = must_calloc(1, sizeof(*entry) + begin->receipt_size);

    entry->position = position;
    entry->begin = *begin;
    if (begin->receipt)
        entry->begin.receipt = memcpy(entry->receipt, begin->receipt, begin->receipt_size);
    if (++entries->count > entries->bucket_count)
        entries_resize(entries, 2 * entries->bucket_count);
    TAILQ_INSERT_TAIL(&entries->all, entry, link);
    entry_link(entries, entry);
    return entry;
}

void entries_remove(struct entries *entries, struct log_entry *entry)
{
    if (!entry)
        return;
    TAILQ_REMOVE(&entries->all, entry, link);
    LIST_REMOVE(entry, by_id);
    LIST_REMOVE(entry, by_number);
    entries->count--;
    free(entry);
}

struct log_entry *entries_find(const struct entries *entries, uid_t uid, const char *id)
{
    struct log_entry *entry = NULL;

    LIST_FOREACH (entry, &id_bucket(entries, uid, id)->ids, by_id)
        if (entry->begin.uid == uid && str_equal(entry->begin.id, id))
            return entry;
    return NULL;
}

struct log_entry *entries_match(const struct entries *entries, const struct record *record)
{
    struct log_entry *entry = entries_find(entries, record->uid, record->id);

    if (entry)
        return entry;
    LIST_FOREACH (entry, &number_bucket(entries, record->call)->numbers, by_number)
        if (entry->begin.call == record->call)
            return entry;
    return NULL;
}
