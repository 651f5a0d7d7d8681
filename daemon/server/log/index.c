#include "daemon/server/log/index.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Count this up when the layout or the meaning of anything in an index changes. */
#define INDEX_VERSION UINT64_C(2)
#define INDEX_FORMAT (INDEX_VERSION << 32 | sizeof(struct total) << 16 | sizeof(struct crossing))
#define INDEX_BYTES_MAX (256 * MIB)

struct stamp stamp_of(const struct stat *status)
{
    return (struct stamp){ status->st_ino, (uint64_t)status->st_size,
                           (uint64_t)status->st_mtim.tv_sec, (uint64_t)status->st_mtim.tv_nsec };
}

bool stamp_equal(struct stamp a, struct stamp b)
{
    return memcmp(&a, &b, sizeof(a)) == 0;
}

static struct index *index_allocate(size_t size)
{
    struct index *index = must_calloc(1, offsetof(struct index, head) + size);

    index->references = 1;
    index->size = size;
    return index;
}

static char *index_bytes(const struct index *index)
{
    return (char *)index + offsetof(struct index, head);
}

static uint64_t index_checksum(const struct index *index)
{
    size_t skipped = sizeof(index->head.checksum);

    return hash_bytes((struct hash_key){ 0 }, index_bytes(index) + skipped, index->size - skipped);
}

static const void *array_take(struct unpack *from, uint64_t count, size_t item_size)
{
    const char *items = from->at;

    from->bad |= count > from->left / item_size;
    if (!from->bad) {
        from->at += count * item_size;
        from->left -= count * item_size;
    }
    return items;
}

/* Finds the arrays, and returns whether they fill the index exactly. */
static bool index_lay_out(struct index *index)
{
    const struct index_head *head = &index->head;
    struct unpack from = { .at = index_bytes(index), .left = index->size };

    array_take(&from, 1, sizeof(*head));
    index->spans = array_take(&from, head->span_count, sizeof(*index->spans));
    index->keys = array_take(&from, head->key_count, sizeof(*index->keys));
    index->totals = array_take(&from, head->total_count, sizeof(*index->totals));
    index->crossings = array_take(&from, head->crossing_count, sizeof(*index->crossings));
    return !from.bad && from.left == 0;
}

struct index *index_new(const struct index_head *head, const struct pack *body)
{
    struct index *index = index_allocate(sizeof(*head) + body->size);

    index->head = *head;
    if (body->size > 0)
        memcpy(index_bytes(index) + sizeof(*head), body->data, body->size);
    index_lay_out(index);
    index->head.format = INDEX_FORMAT;
    index->head.checksum = index_checksum(index);
    return index;
}

struct index *index_ref(struct index *index)
{
    if (index)
        index->references++;
    return index;
}

void index_unref(struct index *index)
{
    if (index && --index->references == 0)
        free(index);
}

struct index *index_load(int dir_fd, const char *name)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || (size_t)status.st_size < sizeof(struct index_head) ||
        (size_t)status.st_size > INDEX_BYTES_MAX)
        return NULL;
    struct index *index = index_allocate((size_t)status.st_size);
    if (read(fd, index_bytes(index), index->size) == status.st_size &&
        index->head.format == INDEX_FORMAT && index->head.checksum == index_checksum(index) &&
        index_lay_out(index))
        return index;
    free(index);
    return NULL;
}

/* No sync: what a crash leaves of the file fails its checksum. */
void index_save(const struct index *index, int dir_fd, const char *name)
{
    unlinkat(dir_fd, name, 0);
    AUTO_CLOSE int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd >= 0 && write_all(fd, index_bytes(index), index->size) < 0)
        unlinkat(dir_fd, name, 0);
}

/* Hashes are spread evenly, so a key is close to where its value points. */
size_t index_find(const struct index *index, uid_t uid, const char *id,
                  const struct index_key **ret_keys)
{
    uint32_t hash = (uint32_t)hash_id(index->head.key, uid, id);
    const struct index_key *keys = index->keys;
    size_t count = index->head.key_count;
    size_t first = (uint64_t)hash * count >> 32;

    while (first > 0 && keys[first - 1].hash >= hash)
        first--;
    while (first < count && keys[first].hash < hash)
        first++;
    size_t end = first;
    while (end < count && keys[end].hash == hash)
        end++;
    *ret_keys = keys + first;
    return end - first;
}
