#include "daemon/server/sessions/saved.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* After the mapped part come the texts, two slots for the grants, then an area for the session and
 * for each command: its labels, and its kept output. The file is sparse. */
#define TEXTS_AT MIB
#define TEXTS_MAX (4 * MIB)
#define GRANTS_AT (TEXTS_AT + TEXTS_MAX)
#define GRANTS_BYTES (3 * MIB)
#define AREAS_AT (GRANTS_AT + 2 * GRANTS_BYTES)
#define LABELS_MAX (128 * KIB)
#define AREA_BYTES (LABELS_MAX + 2 * KEPT_BYTES_MAX)
#define FILE_BYTES (AREAS_AT + (SAVED_COMMANDS_MAX + 1) * AREA_BYTES)

_Static_assert(sizeof(struct saved_session) <= TEXTS_AT, "the texts follow the mapped part");
_Static_assert(LIMIT_COUNT <= SAVED_LIMITS, "every limit is saved");

static off_t area_of(const struct saved *saved, const struct saved_command *command)
{
    size_t index = command ? (size_t)(command - saved->session->commands) + 1 : 0;

    return (off_t)(AREAS_AT + index * AREA_BYTES);
}

static int map(struct saved *saved, struct error *err)
{
    void *at =
        mmap(NULL, sizeof(*saved->session), PROT_READ | PROT_WRITE, MAP_SHARED, saved->fd, 0);

    if (at == MAP_FAILED)
        return error_system(err, errno, "map the session's state");
    saved->session = at;
    return 0;
}

int saved_new(struct saved *saved, struct error *err)
{
    *saved = (struct saved){ .fd = memfd_create("tooljail-session", MFD_CLOEXEC) };
    if (saved->fd < 0 || ftruncate(saved->fd, (off_t)FILE_BYTES) < 0)
        return error_system(err, errno, "make room for the session's state");
    if (map(saved, err) < 0)
        return -err->code;
    saved->session->version = SESSION_VERSION;
    return 0;
}

int saved_open(struct saved *saved, int fd, struct error *err)
{
    struct stat status;
    uint32_t version;

    *saved = (struct saved){ .fd = fd };
    if (pread(fd, &version, sizeof(version), 0) != sizeof(version) || version != SESSION_VERSION ||
        fstat(fd, &status) < 0 || status.st_size != (off_t)FILE_BYTES)
        return error_set(err, EPROTONOSUPPORT, "another version of tooljail has opened it");
    return map(saved, err);
}

void saved_done(struct saved *saved)
{
    if (saved->session)
        munmap(saved->session, sizeof(*saved->session));
    saved->session = NULL;
    fd_close(&saved->fd);
}

static int write_at(const struct saved *saved, off_t at, const void *data, size_t size, size_t most,
                    struct error *err)
{
    errno = ENOSPC;
    if (size > most || pwrite(saved->fd, data, size, at) != (ssize_t)size)
        return error_system(err, errno, "save the session's state");
    return 0;
}

static char *read_at(const struct saved *saved, off_t at, size_t size, size_t most)
{
    char *data = size <= most ? must_calloc(size + 1, 1) : NULL;

    if (data && pread(saved->fd, data, size, at) != (ssize_t)size) {
        free(data);
        return NULL;
    }
    return data;
}

int saved_write_texts(const struct saved *saved, const struct pack *texts, struct error *err)
{
    saved->session->texts_size = (uint32_t)texts->size;
    return write_at(saved, TEXTS_AT, texts->data, texts->size, TEXTS_MAX, err);
}

char *saved_read_texts(const struct saved *saved)
{
    return read_at(saved, TEXTS_AT, saved->session->texts_size, TEXTS_MAX);
}

int saved_prepare_grants(const struct saved *saved, const struct grants *grants, struct error *err)
{
    unsigned slot = !saved->session->grants_slot;
    struct pack pack = { 0 };

    grants_pack(grants, false, &pack);
    AUTO_FREE char *bytes = pack.data;
    saved->session->grants_sizes[slot] = (uint32_t)pack.size;
    return write_at(saved, (off_t)(GRANTS_AT + slot * GRANTS_BYTES), bytes, pack.size, GRANTS_BYTES,
                    err);
}

void saved_commit_grants(const struct saved *saved)
{
    saved->session->grants_slot = !saved->session->grants_slot;
}

bool saved_read_grants(const struct saved *saved, struct grants *grants)
{
    unsigned slot = saved->session->grants_slot != 0;
    size_t size = saved->session->grants_sizes[slot];
    AUTO_FREE char *bytes =
        read_at(saved, (off_t)(GRANTS_AT + slot * GRANTS_BYTES), size, GRANTS_BYTES);
    struct unpack from = { .at = bytes, .left = size, .bad = !bytes };

    if (bytes && size > 0) /* a session without a network has saved none */
        grants_unpack(&from, grants);
    return !from.bad;
}

void saved_note_stop(struct saved_result *saved, const struct result *result)
{
    saved->canceled_by = result->canceled_by;
    saved->is_sessions_stop = result->is_sessions_stop;
    saved->stop = result->stop;
}

int saved_write_result(const struct saved *saved, struct saved_command *command,
                       const struct result *result, const json_t *labels, struct error *err)
{
    struct saved_result *to = command ? &command->result : &saved->session->result;
    AUTO_FREE char *text = json_object_size(labels) ? must(json_dumps(labels, JSON_COMPACT)) : NULL;

    memcpy(to->id, result->id, sizeof(to->id));
    to->received_usec = result->received_usec;
    to->launched_usec = result->launched_usec;
    to->started_at_usec = result->started_at_usec;
    memcpy(to->limits, &result->permit->limits, sizeof(struct limits));
    saved_note_stop(to, result);
    to->labels_size = text ? (uint32_t)strlen(text) : 0;
    return text ? write_at(saved, area_of(saved, command), text, to->labels_size, LABELS_MAX, err)
                : 0;
}

json_t *saved_read_labels(const struct saved *saved, struct saved_command *command)
{
    size_t size = (command ? &command->result : &saved->session->result)->labels_size;

    if (size == 0)
        return must(json_object());
    AUTO_FREE char *text = read_at(saved, area_of(saved, command), size, LABELS_MAX);
    return text ? json_loads(text, 0, NULL) : NULL;
}

void saved_read_result(const struct saved_result *from, struct result *result,
                       struct limits *limits)
{
    memcpy(result->id, from->id, REQUEST_ID_MAX);
    result->received_usec = from->received_usec;
    result->launched_usec = from->launched_usec;
    result->started_usec = from->started_usec;
    result->started_at_usec = from->started_at_usec;
    result->stop = from->stop;
    result->is_sessions_stop = from->is_sessions_stop;
    result->canceled_by = from->canceled_by;
    memcpy(limits, from->limits, sizeof(*limits));
}

struct saved_command *saved_find_room(const struct saved *saved)
{
    struct saved_session *session = saved->session;
    size_t i = 0;

    while (i < session->commands_used && session->commands[i].state != SAVED_FREE)
        i++;
    if (i == SAVED_COMMANDS_MAX)
        return NULL;
    session->commands_used += i == session->commands_used;
    return memset(&session->commands[i], 0, sizeof(struct saved_command));
}

void saved_free_command(const struct saved *saved, struct saved_command *command)
{
    command->state = SAVED_FREE; /* first, so that no crash leaves it running without labels */
    if (command->kept_size > 0 || command->result.labels_size > 0)
        fallocate(saved->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, area_of(saved, command),
                  AREA_BYTES);
}

void *saved_map_output(const struct saved *saved, const struct saved_command *command)
{
    void *at = mmap(NULL, 2 * KEPT_BYTES_MAX, PROT_READ | PROT_WRITE, MAP_SHARED, saved->fd,
                    area_of(saved, command) + (off_t)LABELS_MAX);

    return at == MAP_FAILED ? NULL : at;
}
