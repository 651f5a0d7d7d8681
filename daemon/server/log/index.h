/* The index of one segment: where its receipts are, when they ended, what they add up to, and which
 * calls cross its borders. It depends on no other segment.
 *
 * An index never changes once it is made, so any thread may read it; only the log's own thread
 * counts references. In memory and in its file it is the same bytes: a head, then four arrays. */
#pragma once

#include "daemon/server/log/hash.h"
#include "daemon/server/log/totals.h"

/* Differs once a file has been written to or replaced. */
struct stamp {
    uint64_t inode, size, modified_sec, modified_nsec;
};
struct stamp stamp_of(const struct stat *status);
bool stamp_equal(struct stamp a, struct stamp b);

/* Whole lines that follow each other. The clock may step back, so times are in no order. */
struct span {
    uint64_t start, end;
    uint64_t first_usec, oldest_usec, newest_usec; /* of its ENDs; 0, UINT64_MAX and 0 if none */
    uint64_t chosen_usec;                          /* of its newest chosen id */
    uint64_t damaged_bytes;
};

/* An END or a VOID. They are sorted by hash, and then by offset in the segment. */
struct index_key {
    uint32_t hash, offset;
};

/* A record without its receipt. First come those that end a call of an earlier segment, and then
 * the BEGINs of calls that are open at this one's end. */
struct crossing {
    uint64_t position;
    struct record record;
};

struct index_head {
    uint64_t checksum; /* of all that follows it */
    uint64_t format;
    struct stamp stamp; /* of the segment */
    struct hash_key key;
    struct span whole;
    uint64_t span_count, key_count, total_count, crossing_count;
    uint32_t complete; /* made in one go, from a segment that is no longer written */
    uint32_t regular;  /* and its crossings tell recovery all that its records would */
};

struct index {
    size_t references, size;
    const struct span *spans;
    const struct index_key *keys;
    const struct total *totals;
    const struct crossing *crossings;
    struct index_head head;
};

/* Copies `head` and the arrays that it counts, which `body` holds in that order. */
struct index *index_new(const struct index_head *head, const struct pack *body);
struct index *index_ref(struct index *index); /* both accept NULL */
void index_unref(struct index *index);

/* NULL if the file is missing, damaged or of another format. Saving is best effort. */
struct index *index_load(int dir_fd, const char *name);
void index_save(const struct index *index, int dir_fd, const char *name);

/* The keys that may be of this id: gives the first, and returns their number. */
size_t index_find(const struct index *index, uid_t uid, const char *id,
                  const struct index_key **ret_keys);
