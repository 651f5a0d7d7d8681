#include "daemon/server/log/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".jsonl"

struct position_text position_format(uint32_t identity, uint64_t position, const char *suffix)
{
    struct position_text made;

    snprintf(made.text, sizeof(made.text), "%08x-%016" PRIx64 "%s", identity, position, suffix);
    return made;
}

bool position_parse(const char *text, const char *suffix, uint32_t *ret_identity,
                    uint64_t *ret_position)
{
    char *end = NULL;

    *ret_identity = (uint32_t)strtoul(text, &end, 16);
    *ret_position = *end ? strtoull(end + 1, NULL, 16) : 0;
    return *ret_position <= INT64_MAX / 2 &&
           str_equal(text, position_format(*ret_identity, *ret_position, suffix).text);
}

struct position_text segment_name(const struct segment_list *list, uint64_t start)
{
    return position_format(list->identity, start, SUFFIX);
}

char *segment_path(const struct segment_list *list, uint64_t start)
{
    return must_printf("%s/receipts/%s", list->state_dir, segment_name(list, start).text);
}

int segment_open(const struct segment_list *list, uint64_t start, int flags)
{
    int fd =
        openat(list->dir_fd, segment_name(list, start).text, flags | O_CLOEXEC | O_NOFOLLOW, 0600);

    return fd < 0 ? -errno : fd;
}

int segment_stat(const struct segment_list *list, uint64_t start, struct stat *ret_status)
{
    int r = fstatat(list->dir_fd, segment_name(list, start).text, ret_status, AT_SYMLINK_NOFOLLOW);

    return r < 0 ? -errno : 0;
}

size_t segment_at(const struct segment_list *list, uint64_t position)
{
    size_t low = 0;

    for (size_t high = list->count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (list->items[middle].start <= position)
            low = middle;
        else
            high = middle;
    }
    return low;
}

uint64_t segment_indexed_end(const struct segment *segment)
{
    return segment->index ? segment->index->head.whole.end : segment->start;
}

int segment_list_copy(struct segment_list list, struct segment_list *ret_list)
{
    size_t size = list.count * sizeof(*list.items);

    list.dir_fd = openat(list.dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (list.dir_fd < 0)
        return -errno;
    list.items = memcpy(must_calloc(1, size), list.items, size);
    for (size_t i = 0; i < list.count; i++)
        index_ref(list.items[i].index);
    *ret_list = list;
    return 0;
}

void segment_list_add(struct segment_list *list, uint64_t start, struct stamp stamp)
{
    list->items = must(reallocarray(list->items, list->count + 1, sizeof(*list->items)));
    list->items[list->count++] =
        (struct segment){ .start = start, .end = start + stamp.size, .stamp = stamp };
}

void segment_list_done(struct segment_list *list)
{
    fd_close(&list->dir_fd);
    for (size_t i = 0; i < list->count; i++)
        index_unref(list->items[i].index);
    free(list->items);
    list->items = NULL;
    list->count = 0;
}

static int segment_compare(const void *a, const void *b)
{
    uint64_t first = ((const struct segment *)a)->start;
    uint64_t second = ((const struct segment *)b)->start;

    return (first > second) - (first < second);
}

int segment_list_read(struct segment_list *list, struct error *err)
{
    const char *state_dir = list->state_dir;
    AUTO_CLOSEDIR DIR *dir = dir_open_at(list->dir_fd, ".");

    if (!dir || getrandom(&list->identity, sizeof(list->identity), 0) < 0)
        return error_system(err, errno, "read %s/receipts", state_dir);
    for (const struct dirent *entry; (errno = 0, entry = readdir(dir));) {
        struct stat status;
        uint32_t identity = 0;
        uint64_t start = 0;

        if (!position_parse(entry->d_name, SUFFIX, &identity, &start))
            continue;
        if (fstatat(list->dir_fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            !S_ISREG(status.st_mode) || (list->count > 0 && identity != list->identity))
            return error_set(err, EINVAL, "%s/receipts/%s is not of one log with the other files",
                             state_dir, entry->d_name);
        list->identity = identity;
        segment_list_add(list, start, stamp_of(&status));
    }
    if (errno != 0)
        return error_system(err, errno, "read %s/receipts", state_dir);
    if (list->count == 0)
        segment_list_add(list, 0, (struct stamp){ 0 });
    qsort(list->items, list->count, sizeof(*list->items), segment_compare);
    for (size_t i = 0; i + 1 < list->count; i++) {
        list->items[i].grown = list->items[i].end > list->items[i + 1].start;
        list->items[i].end = MIN(list->items[i].end, list->items[i + 1].start);
    }
    return 0;
}

static enum piece_kind line_kind(const char *line, size_t size, struct record *ret_record)
{
    int r = record_parse(line, size, ret_record);

    if (r == 0)
        return PIECE_RECORD;
    if (r == -EPROTONOSUPPORT)
        return PIECE_LATER;
    return record_is_torn(line, size) ? PIECE_TORN : PIECE_DAMAGED;
}

static int scan_file(const struct segment_list *list, const struct segment *segment, bool sync,
                     uint64_t *position, segment_visit_fn *visit, void *data)
{
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    bool stop = false;
    int fd = segment_open(list, segment->start, O_RDONLY);

    if (fd < 0)
        return fd;
    AUTO_FCLOSE FILE *file = must(fdopen(fd, "r"));
    if ((sync && fdatasync(fd) < 0) ||
        fseeko(file, (off_t)(*position - segment->start), SEEK_SET) < 0)
        return -errno;

    /* What a file has grown by has no positions, so a scan cannot stop in it. */
    while (*position < segment->end ? !stop : segment->grown) {
        ssize_t size = getline(&line, &capacity, file);
        if (size <= 0)
            return feof(file) ? stop : -EIO;
        struct piece piece = { .position = *position, .size = (uint64_t)size, .text = line };
        piece.kind = line_kind(line, (size_t)size, &piece.record);
        *position = MIN(*position + piece.size, segment->end);
        stop |= visit(data, &piece);
    }
    return stop;
}

int segment_scan(const struct segment_list *list, size_t index, bool sync, uint64_t *position,
                 segment_visit_fn *visit, void *data)
{
    const struct segment *segment = &list->items[index];
    uint64_t next = index + 1 < list->count ? segment[1].start : segment->end;

    *position = MAX(*position, segment->start);
    int r = *position < segment->end ? scan_file(list, segment, sync, position, visit, data) : 0;
    if (r != 0 || *position >= next)
        return r;

    struct piece gap = { .kind = PIECE_MISSING, .position = *position, .size = next - *position };
    *position = next;
    return visit(data, &gap);
}
