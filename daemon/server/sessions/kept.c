/* Two rings of one size: the bytes, and for each whether it came from stderr. */
#include "daemon/server/sessions/kept.h"

#include "lib/text/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Of what a caller may hold, ended commands take so little that they crowd no other call out. */
#define ENDED_BYTES_MAX (64 * MIB)
#define ENDED_BYTES_LITTLE (4 * MIB) /* a tenant with no more loses them last */
#define RING_LEAST (32 * KIB)        /* also for a tenant that holds too much */

struct kept {
    struct name name;
    char id[REQUEST_ID_MAX + 1];
    struct account *tenant;
    size_t charged_bytes;
    char *bytes, *is_stderr;
    uint64_t size, end;
    bool has_ended, is_listed;
    json_t *hints;

    struct session *session; /* NULL, like the next, once that has gone */
    struct saved_command *saved;
    LIST_HEAD(, kept_reader) readers;
    LIST_ENTRY(kept) link;
    TAILQ_ENTRY(kept) ended_link;
};

static void *by_name;
static TAILQ_HEAD(, kept) ended = TAILQ_HEAD_INITIALIZER(ended); /* and listed; oldest first */

static void charge(struct kept *kept)
{
    account_charge(kept->tenant, &kept->charged_bytes, 2 * MIN(kept->end, kept->size));
}

static void leave_session(struct kept *kept)
{
    LIST_REMOVE(kept, link);
    kept->session = NULL;
    kept->saved = NULL;
}

static void free_if_done(struct kept *kept)
{
    if (kept->is_listed || !LIST_EMPTY(&kept->readers))
        return;
    if (kept->session) {
        saved_free_command(&kept->session->saved, kept->saved);
        leave_session(kept);
    }
    munmap(kept->bytes, 2 * KEPT_BYTES_MAX);
    account_charge(kept->tenant, &kept->charged_bytes, 0);
    account_unref(kept->tenant);
    json_decref(kept->hints);
    free(kept);
}

/* Only for one that has ended. */
static void drop(struct kept *kept)
{
    if (kept->is_listed) {
        names_remove(&by_name, &kept->name);
        TAILQ_REMOVE(&ended, kept, ended_link);
        kept->tenant->ended_bytes -= kept->charged_bytes;
        kept->tenant->parent->ended_bytes -= kept->charged_bytes;
    }
    kept->is_listed = false;
    free_if_done(kept);
}

int kept_new(struct session *session, struct saved_command *saved, size_t limit,
             struct kept **ret_kept, struct error *err)
{
    struct kept *older = names_find(&by_name, session->name.uid, saved->result.id);

    if (older && !older->has_ended)
        return error_set(err, EEXIST, "a call with the id \"%s\" is under way", older->id);
    if (older)
        drop(older);
    char *bytes = saved_map_output(&session->saved, saved);
    if (!bytes)
        return error_system(err, errno, "make room for the command's output");

    struct kept *kept = *ret_kept = must_calloc(1, sizeof(*kept));
    saved->kept_size = MIN(saved->kept_size ? saved->kept_size : MAX(limit, 1), KEPT_BYTES_MAX);
    *kept = (struct kept){ .name = { session->name.uid, kept->id },
                           .tenant = account_ref(session->permit->tenant),
                           .bytes = bytes,
                           .is_stderr = bytes + KEPT_BYTES_MAX,
                           .size = saved->kept_size,
                           .end = saved->kept_bytes[0] + saved->kept_bytes[1],
                           .is_listed = true,
                           .session = session,
                           .saved = saved };
    memcpy(kept->id, saved->result.id, REQUEST_ID_MAX);
    names_add(&by_name, &kept->name);
    LIST_INSERT_HEAD(&session->kept, kept, link);
    charge(kept);
    return 0;
}

static void wake_readers(const struct kept *kept)
{
    const struct kept_reader *reader;

    LIST_FOREACH (reader, &kept->readers, link)
        reader->wake(reader->data);
}

/* A tenant that holds too much keeps no more than it has. */
void kept_add(struct kept *kept, const char *name, const void *bytes, size_t size)
{
    bool is_stderr = str_equal(name, "stderr");

    if (kept->end < kept->size && account_is_full(kept->tenant))
        kept->saved->kept_size = kept->size = MIN(kept->size, MAX(kept->end, RING_LEAST));
    for (size_t done = 0, part; done < size; done += part, kept->end += part) {
        size_t at = kept->end % kept->size;
        part = MIN(size - done, kept->size - at);
        memcpy(kept->bytes + at, (const char *)bytes + done, part);
        memset(kept->is_stderr + at, is_stderr, part);
    }
    kept->saved->kept_bytes[is_stderr] += size;
    charge(kept);
    wake_readers(kept);
}

/* Drops the oldest of this caller's, of tenants that hold more than `spared_bytes`. */
static void trim_caller(const struct account *caller, size_t spared_bytes)
{
    for (struct kept *kept = TAILQ_FIRST(&ended), *next;
         kept && caller->ended_bytes > ENDED_BYTES_MAX; kept = next) {
        next = TAILQ_NEXT(kept, ended_link);
        if (kept->tenant->parent == caller && kept->tenant->ended_bytes > spared_bytes)
            drop(kept);
    }
}

/* Its list has them in the order in which they ended, the last first. */
static void trim_session(const struct session *session)
{
    size_t count = 0;

    for (struct kept *kept = LIST_FIRST(&session->kept), *next; kept; kept = next) {
        next = LIST_NEXT(kept, link);
        if (kept->has_ended && kept->is_listed && ++count > KEPT_ENDED_MAX)
            drop(kept);
    }
}

void kept_end(struct kept *kept, bool has_receipt)
{
    struct session *session = kept->session;
    struct account *caller = kept->tenant->parent;

    kept->has_ended = true;
    kept->saved->state = SAVED_ENDED;
    kept->tenant->ended_bytes += kept->charged_bytes;
    caller->ended_bytes += kept->charged_bytes;
    TAILQ_INSERT_TAIL(&ended, kept, ended_link);
    LIST_REMOVE(kept, link);
    LIST_INSERT_HEAD(&session->kept, kept, link);
    wake_readers(kept);
    if (!has_receipt)
        drop(kept);
    trim_session(session);
    trim_caller(caller, ENDED_BYTES_LITTLE);
    trim_caller(caller, 0);
}

void kept_set_hints(struct kept *kept, const json_t *hints)
{
    kept->hints = must(json_deep_copy(hints));
}

json_t *kept_copy_hints(const struct kept *kept)
{
    return must(kept->hints ? json_deep_copy(kept->hints) : json_array());
}

void kept_restore_ended(struct session *session, struct saved_command *saved)
{
    struct kept *kept = NULL;
    struct error ignored;

    saved->result.id[REQUEST_ID_MAX] = '\0';
    if (saved->kept_size > 0)
        kept_new(session, saved, 0, &kept, &ignored);
    if (kept)
        kept_end(kept, true);
    else
        saved_free_command(&session->saved, saved);
}

void kept_forget_all(struct session *session)
{
    for (struct kept *kept = LIST_FIRST(&session->kept), *next; kept; kept = next) {
        next = LIST_NEXT(kept, link);
        leave_session(kept);
        drop(kept);
    }
}

bool kept_attach(uid_t uid, const char *id, struct kept_reader *reader)
{
    reader->kept = names_find(&by_name, uid, id);
    if (reader->kept)
        LIST_INSERT_HEAD(&reader->kept->readers, reader, link);
    return reader->kept != NULL;
}

void kept_detach(struct kept_reader *reader)
{
    LIST_REMOVE(reader, link);
    free_if_done(reader->kept);
}

/* Cuts fall between characters, so that text arrives as text. */
bool kept_read(struct kept_reader *reader, struct kept_piece *ret_piece)
{
    const struct kept *kept = reader->kept;
    uint64_t at = MAX(reader->position, kept->end - MIN(kept->end, kept->size));
    size_t size = 0;

    for (int i = 0; i < 3 && at > reader->position && at < kept->end &&
                    (kept->bytes[at % kept->size] & 0xc0) == 0x80;
         i++)
        at++;
    size_t index = at % kept->size;
    char is_stderr = kept->is_stderr[index];
    while (size < KEPT_PIECE_BYTES && at + size < kept->end &&
           kept->is_stderr[index] == is_stderr) {
        ret_piece->bytes[size++] = kept->bytes[index];
        index = index + 1 == kept->size ? 0 : index + 1;
    }
    if (size == KEPT_PIECE_BYTES)
        size -= text_unfinished_tail(ret_piece->bytes, size);
    ret_piece->dropped_bytes = at - reader->position;
    ret_piece->name = is_stderr ? "stderr" : "stdout";
    ret_piece->size = size;
    reader->position = at + size;
    return size > 0 || ret_piece->dropped_bytes > 0;
}

uint64_t kept_bytes_so_far(const struct kept *kept)
{
    return kept->end;
}

bool kept_has_ended(const struct kept *kept)
{
    return kept->has_ended;
}

const struct name *kept_name(const struct kept *kept)
{
    return &kept->name;
}

struct account *kept_tenant(const struct kept *kept)
{
    return kept->tenant;
}
