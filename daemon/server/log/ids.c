/* Callers choose the keys, so they are kept in balanced trees: no choice of ids slows a look-up. */
#include "daemon/server/log/ids.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* Once the table holds one uid's limit, each uid may still have this fraction of that limit. */
#define CROWDED_SHARE 64

struct owner {
    uid_t uid;
    size_t count;
};

static int owner_compare(const void *a, const void *b)
{
    uid_t first = ((const struct owner *)a)->uid;
    uid_t second = ((const struct owner *)b)->uid;

    return (first > second) - (first < second);
}

static int id_compare(const void *a, const void *b)
{
    const struct used_id *first = a;
    const struct used_id *second = b;

    if (first->uid != second->uid)
        return first->uid < second->uid ? -1 : 1;
    return strcmp(first->text, second->text);
}

static struct owner *owner_find(const struct used_ids *ids, uid_t uid)
{
    struct owner **node = tfind(&(struct owner){ .uid = uid }, &ids->owners, owner_compare);

    return node ? *node : NULL;
}

static struct used_id *id_find(const struct used_ids *ids, uid_t uid, const char *text)
{
    struct used_id key = { .uid = uid, .text = text };
    struct used_id **node = tfind(&key, &ids->by_name, id_compare);

    return node ? *node : NULL;
}

static bool id_expired(const struct used_ids *ids, int64_t ended_usec)
{
    return (int64_t)now_usec() - ended_usec >= ids->window_usec;
}

static void id_remove(struct used_ids *ids, struct used_id *id)
{
    struct owner *owner = owner_find(ids, id->uid);

    if (owner && --owner->count == 0) {
        tdelete(owner, &ids->owners, owner_compare);
        free(owner);
    }
    tdelete(id, &ids->by_name, id_compare);
    TAILQ_REMOVE(&ids->by_age, id, link);
    ids->count--;
    free(id);
}

/* A few at a time, so that the first call after a quiet spell does not pay for all of them. */
static void expire_some(struct used_ids *ids)
{
    struct used_id *id = TAILQ_FIRST(&ids->by_age);

    for (int i = 0; i < 256 && id && id_expired(ids, id->ended_usec); i++) {
        struct used_id *next = TAILQ_NEXT(id, link);
        id_remove(ids, id);
        id = next;
    }
}

void used_ids_init(struct used_ids *ids)
{
    *ids = (struct used_ids){ 0 };
    TAILQ_INIT(&ids->by_age);
}

void used_ids_done(struct used_ids *ids)
{
    tdestroy(ids->by_name, free);
    tdestroy(ids->owners, free);
    used_ids_init(ids);
}

void used_ids_add(struct used_ids *ids, const struct record *record, uint64_t position)
{
    int64_t age_usec = MAX((int64_t)realtime_usec() - (int64_t)record->at_usec, 0);
    int64_t ended_usec = (int64_t)now_usec() - age_usec;
    size_t size = strlen(record->id) + 1;

    if (id_expired(ids, ended_usec))
        return;
    struct used_id *id = id_find(ids, record->uid, record->id);
    if (id)
        id_remove(ids, id);

    id = must_calloc(1, sizeof(*id) + size);
    *id = (struct used_id){ .ended_usec = ended_usec, .position = position, .uid = record->uid };
    id->text = memcpy(id + 1, record->id, size);
    must(tsearch(id, &ids->by_name, id_compare));
    TAILQ_INSERT_TAIL(&ids->by_age, id, link);
    ids->count++;

    struct owner *owner = owner_find(ids, id->uid);
    if (!owner) {
        owner = must_calloc(1, sizeof(*owner));
        owner->uid = id->uid;
        must(tsearch(owner, &ids->owners, owner_compare));
    }
    owner->count++;
}

const struct used_id *used_ids_find(const struct used_ids *ids, uid_t uid, const char *text)
{
    const struct used_id *id = id_find(ids, uid, text);

    return id && !id_expired(ids, id->ended_usec) ? id : NULL;
}

bool used_ids_has_room(struct used_ids *ids, uid_t uid)
{
    expire_some(ids);
    const struct owner *owner = owner_find(ids, uid);

    if (ids->count < ids->limit)
        return true;
    return ids->count < 2 * ids->limit && (!owner || owner->count < ids->limit / CROWDED_SHARE);
}

void used_ids_print(const struct used_ids *ids, uint64_t position, FILE *stream)
{
    int64_t boot_usec = (int64_t)realtime_usec() - (int64_t)now_usec();
    const struct used_id *id = NULL;

    TAILQ_FOREACH (id, &ids->by_age, link) {
        if (id->position >= position || id_expired(ids, id->ended_usec))
            continue;
        struct record record = { .type = RECORD_ID, .uid = id->uid, .chosen = true };
        record.at_usec = (uint64_t)(boot_usec + id->ended_usec);
        snprintf(record.id, sizeof(record.id), "%s", id->text);
        record_print(&record, stream);
    }
}

void used_ids_move(struct used_ids *ids, uint64_t position, uint64_t new_position)
{
    struct used_id *id = NULL;

    TAILQ_FOREACH (id, &ids->by_age, link)
        if (id->position < position)
            id->position = new_position;
}
