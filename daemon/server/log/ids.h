/* The caller-chosen ids of calls that ended within the window. */
#pragma once

#include "daemon/server/log/record.h"

#include <sys/queue.h>

struct used_id {
    TAILQ_ENTRY(used_id) link;
    int64_t ended_usec; /* on the monotonic clock; negative if before this boot */
    uint64_t position;  /* of the last record that names it */
    uid_t uid;
    const char *text;
};

struct used_ids {
    int64_t window_usec;
    size_t limit; /* for one uid; all together may have twice as many */
    size_t count;
    TAILQ_HEAD(, used_id) by_age;
    void *by_name, *owners; /* tsearch trees */
};

void used_ids_init(struct used_ids *ids);
void used_ids_done(struct used_ids *ids);

/* Remembers the id of an END or ID record, unless that is older than the window. It never fails and
 * never displaces another id: used_ids_has_room is what bounds the table. */
void used_ids_add(struct used_ids *ids, const struct record *record, uint64_t position);
const struct used_id *used_ids_find(const struct used_ids *ids, uid_t uid, const char *text);
bool used_ids_has_room(struct used_ids *ids, uid_t uid);

/* Prints an ID record for each id in the window whose last record lies before `position`.
 * Once those are in the log, used_ids_move says where. */
void used_ids_print(const struct used_ids *ids, uint64_t position, FILE *stream);
void used_ids_move(struct used_ids *ids, uint64_t position, uint64_t new_position);
