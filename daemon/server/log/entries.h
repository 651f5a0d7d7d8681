/* Calls that have begun and not ended, in hash tables by id and by number. */
#pragma once

#include "daemon/server/log/hash.h"
#include "daemon/server/log/record.h"

#include <sys/queue.h>

struct log_entry {
    TAILQ_ENTRY(log_entry) link;
    LIST_ENTRY(log_entry) by_id, by_number;
    uint64_t position;  /* of its last BEGIN */
    uint64_t end_bytes; /* reserved for its END */
    bool is_session;
    bool may_have_ended; /* recovery has met damage where its END may have been */
    struct record begin;
    char receipt[]; /* what `begin` points to, if it has one */
};

struct entries {
    TAILQ_HEAD(, log_entry) all; /* oldest first */
    struct bucket *buckets;
    size_t count, bucket_count;
    struct hash_key key;
};

void entries_init(struct entries *entries);
void entries_done(struct entries *entries);

struct log_entry *entries_add(struct entries *entries, const struct record *begin,
                              uint64_t position);
void entries_remove(struct entries *entries, struct log_entry *entry); /* frees it; accepts NULL */

struct log_entry *entries_find(const struct entries *entries, uid_t uid, const char *id);

/* The call that `record` belongs to: by its id or, in case that is damaged, by its number. */
struct log_entry *entries_match(const struct entries *entries, const struct record *record);
