/* The event loop only appends, reserves and creates. Syncing and deleting are the upkeep: one
 * background job at a time, on a copy of the list. */
#include "daemon/receipt_log_segments.h"

#include "daemon/background.h"
#include "daemon/log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define SUFFIX ".jsonl"
#define RESERVE_STEP MIB
#define RESERVE_BLOCK (64 * KIB)
/* Ends a torn line so that it can never be read as a record, even if it lacks only its newline. */
#define TORN_MARK " torn\n"

struct segments {
    struct segment_list list;
    size_t dropped;    /* the first of the list, which wait to be deleted */
    uint64_t unsealed; /* segments that start before this are complete and on disk */
    int fd;            /* of the last segment */
    uint64_t reserved; /* its blocks are allocated up to this offset */
    bool torn;         /* it ends inside a line */
    bool dirty, upkeep_running;
    struct event *timer;
};

struct upkeep {
    struct segments *owner; /* not for the thread */
    struct segment_list list;
    size_t dropped, deleted;
    uint64_t unsealed;
    int result;
};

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

static int segment_open(const struct segment_list *list, uint64_t start, int flags)
{
    int fd = openat(list->dir_fd, position_format(list->identity, start, SUFFIX).text,
                    flags | O_CLOEXEC | O_NOFOLLOW, 0600);

    return fd < 0 ? -errno : fd;
}

int segment_scan(const struct segment_list *list, size_t index, bool sync, uint64_t *position,
                 segment_visit_fn *visit, void *data)
{
    const struct segment *segment = &list->items[index];
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    *position = MAX(*position, segment->start);
    if (*position >= segment->end)
        return 0;
    int fd = segment_open(list, segment->start, O_RDONLY);
    if (fd < 0)
        return fd;
    AUTO_FCLOSE FILE *file = must(fdopen(fd, "r"));
    if ((sync && fdatasync(fd) < 0) ||
        fseeko(file, (off_t)(*position - segment->start), SEEK_SET) < 0)
        return -errno;

    while (*position < segment->end) {
        struct record record;
        uint64_t start = *position;
        ssize_t size = getline(&line, &capacity, file);
        if (size <= 0)
            return -EIO;
        int r = record_parse(line, (size_t)size, &record);
        if (r == -EPROTONOSUPPORT)
            return r;
        *position = MIN(start + (uint64_t)size, segment->end);
        r = visit(data, r < 0 ? NULL : &record, start);
        if (r != 0)
            return r;
    }
    return 0;
}

static int segment_list_copy(struct segment_list list, struct segment_list *ret_list)
{
    size_t size = list.count * sizeof(*list.items);

    list.dir_fd = openat(list.dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (list.dir_fd < 0)
        return -errno;
    list.items = memcpy(must_calloc(1, size), list.items, size);
    *ret_list = list;
    return 0;
}

static void segment_list_add(struct segment_list *list, uint64_t start, uint64_t size)
{
    list->items = must(reallocarray(list->items, list->count + 1, sizeof(*list->items)));
    list->items[list->count++] = (struct segment){ start, start + size };
}

void segment_list_done(struct segment_list *list)
{
    fd_close(&list->dir_fd);
    free(list->items);
    list->items = NULL;
}

/* Cutting a file to its own size gives back the blocks reserved beyond it. */
static int segment_sync(const struct segment_list *list, size_t index, bool seal)
{
    const struct segment *segment = &list->items[index];
    AUTO_CLOSE int fd = segment_open(list, segment->start, O_WRONLY);

    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    if (seal && ftruncate(fd, (off_t)(segment->end - segment->start)) < 0)
        return -errno;
    return fdatasync(fd) < 0 ? -errno : 0;
}

/* Deletes last, and oldest first: no crash may keep a BEGIN and lose its END, or lose a record
 * before its copy in a newer segment is on disk. */
static void upkeep_work(void *data)
{
    struct upkeep *job = data;
    const struct segment_list *list = &job->list;

    for (size_t i = job->dropped; i < list->count && job->result == 0; i++)
        if (list->items[i].start >= job->unsealed)
            job->result = segment_sync(list, i, i + 1 < list->count);
    if (job->result == 0 && fsync(list->dir_fd) < 0)
        job->result = -errno;
    while (job->result == 0 && job->deleted < job->dropped) {
        uint64_t start = list->items[job->deleted].start;
        int r = unlinkat(list->dir_fd, position_format(list->identity, start, SUFFIX).text, 0);
        if ((r < 0 && errno != ENOENT) || fsync(list->dir_fd) < 0)
            job->result = -errno;
        else
            job->deleted++;
    }
}

static void upkeep_schedule(struct segments *segments, bool at_once)
{
    segments->dirty = true;
    if (!segments->upkeep_running && (at_once || !evtimer_pending(segments->timer, NULL)))
        evtimer_add(segments->timer, &(struct timeval){ .tv_sec = at_once ? 0 : 1 });
}

static void upkeep_done(void *data)
{
    AUTO_FREE struct upkeep *job = data;
    struct segments *segments = job->owner;
    struct segment_list *list = &segments->list;

    list->count -= job->deleted;
    segments->dropped -= job->deleted;
    memmove(list->items, list->items + job->deleted, list->count * sizeof(*list->items));
    if (job->result < 0)
        log_line(LOG_ERR, "sync the receipt log: %s", strerrordesc_np(-job->result));
    else
        segments->unsealed = job->list.items[job->list.count - 1].start;
    segments->upkeep_running = false;
    if (segments->dirty || job->result < 0)
        upkeep_schedule(segments, segments->dropped > 0 && job->result == 0);
    segment_list_done(&job->list);
}

static void upkeep_start(UNUSED evutil_socket_t fd, UNUSED short events, void *data)
{
    struct segments *segments = data;
    struct upkeep job = { segments, .dropped = segments->dropped, .unsealed = segments->unsealed };

    if (segment_list_copy(segments->list, &job.list) < 0) {
        upkeep_schedule(segments, false);
        return;
    }
    segments->dirty = false;
    segments->upkeep_running = true;
    background_run(upkeep_work, upkeep_done,
                   memcpy(must_calloc(1, sizeof(job)), &job, sizeof(job)));
}

static int folder_lock(const char *state_dir, struct error *err)
{
    AUTO_FREE char *path = must_printf("%s/receipts", state_dir);
    struct stat status;

    if ((mkdir(state_dir, 0700) < 0 && errno != EEXIST) ||
        (mkdir(path, 0700) < 0 && errno != EEXIST))
        return error_system(err, errno, "create %s", path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_system(err, errno, "open %s", path);
    if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)))
        return error_set(err, EPERM, "others can write to %s", path);
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd_take(&fd);
    if (errno == EWOULDBLOCK)
        return error_set(err, EBUSY, "another supervisor is using %s", state_dir);
    return error_system(err, errno, "lock %s", path);
}

static int segment_compare(const void *a, const void *b)
{
    uint64_t first = ((const struct segment *)a)->start;
    uint64_t second = ((const struct segment *)b)->start;

    return (first > second) - (first < second);
}

static int folder_read(struct segment_list *list, const char *state_dir, struct error *err)
{
    AUTO_CLOSEDIR DIR *dir = fdopendir(openat(list->dir_fd, ".", O_RDONLY | O_CLOEXEC));

    if (!dir || getrandom(&list->identity, sizeof(list->identity), 0) < 0)
        return error_system(err, errno, "read %s/receipts", state_dir);
    for (const struct dirent *entry; (entry = readdir(dir));) {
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
        segment_list_add(list, start, (uint64_t)status.st_size);
    }
    if (list->count == 0)
        segment_list_add(list, 0, 0);
    qsort(list->items, list->count, sizeof(*list->items), segment_compare);
    for (size_t i = 1; i < list->count; i++)
        if (list->items[i - 1].end > list->items[i].start)
            return error_set(
                err, EINVAL, "%s/receipts/%s has grown since it was completed", state_dir,
                position_format(list->identity, list->items[i - 1].start, SUFFIX).text);
    return 0;
}

static struct segment *segments_last(const struct segments *segments)
{
    return &segments->list.items[segments->list.count - 1];
}

/* Goes on in the last segment: it still has the room that was reserved for the open calls. */
static int segments_load(struct segments *segments, const char *state_dir, struct error *err)
{
    struct segment_list *list = &segments->list;
    char last_byte = '\n';

    list->dir_fd = folder_lock(state_dir, err);
    int r = list->dir_fd < 0 ? list->dir_fd : folder_read(list, state_dir, err);
    if (r < 0)
        return r;

    const struct segment *last = segments_last(segments);
    segments->reserved = last->end - last->start;
    segments->unsealed = list->items[list->count > 1 ? list->count - 2 : 0].start;
    segments->fd = segment_open(list, last->start, O_RDWR | O_APPEND | O_CREAT);
    if (segments->fd < 0 || (segments->reserved > 0 &&
                             pread(segments->fd, &last_byte, 1, (off_t)segments->reserved - 1) < 0))
        return error_system(err, errno, "open the receipt log in %s", state_dir);
    segments->torn = last_byte != '\n';
    return 0;
}

int segments_open(struct event_base *base, const char *state_dir, struct segments **ret_segments,
                  struct error *err)
{
    struct segments *segments = must_calloc(1, sizeof(*segments));

    segments->fd = -1;
    segments->timer = must(evtimer_new(base, upkeep_start, segments));
    int r = segments_load(segments, state_dir, err);
    if (r < 0) {
        segments_close(segments);
        return r;
    }
    *ret_segments = segments;
    return 0;
}

void segments_close(struct segments *segments)
{
    if (!segments)
        return;
    if (segments->fd >= 0) {
        upkeep_work(&(struct upkeep){
            .list = segments->list, .dropped = segments->dropped, .unsealed = segments->unsealed });
    }
    event_free(segments->timer);
    fd_close(&segments->fd);
    segment_list_done(&segments->list);
    free(segments);
}

struct segment_list segments_view(const struct segments *segments)
{
    struct segment_list view = segments->list;

    view.items += segments->dropped;
    view.count -= segments->dropped;
    return view;
}

int segments_copy(const struct segments *segments, struct segment_list *ret_list)
{
    return segment_list_copy(segments_view(segments), ret_list);
}

uint64_t segments_end(const struct segments *segments)
{
    return segments_last(segments)->end;
}

/* Allocates blocks from `*reserved` up to at least `needed`, and a step more if there is space. */
static int file_reserve(int fd, uint64_t *reserved, uint64_t needed)
{
    uint64_t least = roundup(needed, RESERVE_BLOCK);
    const uint64_t tries[] = { least + RESERVE_STEP, least };
    struct statvfs space;

    for (size_t i = 0; i < ARRAY_LEN(tries); i++)
        if (fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)*reserved, (off_t)(tries[i] - *reserved)) ==
            0) {
            *reserved = tries[i];
            return 0;
        }
    /* A file system that cannot reserve can still say that it is full. */
    if (errno != EOPNOTSUPP || fstatvfs(fd, &space) < 0)
        return -errno;
    return (uint64_t)space.f_bavail * space.f_frsize < least - *reserved ? -ENOSPC : 0;
}

int segments_reserve(struct segments *segments, uint64_t room_bytes)
{
    const struct segment *last = segments_last(segments);
    uint64_t size = last->end - last->start;

    if (size + room_bytes <= segments->reserved)
        return 0;
    segments->reserved = MAX(segments->reserved, size);
    return file_reserve(segments->fd, &segments->reserved, size + room_bytes);
}

int segments_rotate(struct segments *segments, uint64_t room_bytes)
{
    struct segment_list *list = &segments->list;
    uint64_t start = segments_end(segments);
    uint64_t reserved = 0;
    AUTO_CLOSE int fd = segment_open(list, start, O_WRONLY | O_APPEND | O_CREAT | O_EXCL);

    if (fd < 0)
        return fd;
    int r = file_reserve(fd, &reserved, room_bytes);
    if (r < 0) {
        unlinkat(list->dir_fd, position_format(list->identity, start, SUFFIX).text, 0);
        return r;
    }
    segment_list_add(list, start, 0);
    fd_close(&segments->fd);
    segments->fd = fd_take(&fd);
    segments->reserved = reserved;
    segments->torn = false;
    upkeep_schedule(segments, true);
    return 0;
}

static int segments_write(struct segments *segments, const char *text, size_t size)
{
    upkeep_schedule(segments, false);
    while (size > 0) {
        ssize_t n = write(segments->fd, text, size);
        if (n < 0 && errno == EINTR)
            continue;
        if (n <= 0)
            return n < 0 ? -errno : -EIO;
        segments_last(segments)->end += (uint64_t)n;
        segments->torn = text[n - 1] != '\n';
        text += n;
        size -= (size_t)n;
    }
    return 0;
}

int segments_append(struct segments *segments, const char *lines, size_t size)
{
    int r = segments->torn ? segments_write(segments, TORN_MARK, strlen(TORN_MARK)) : 0;

    return r < 0 ? r : segments_write(segments, lines, size);
}

void segments_drop(struct segments *segments, size_t count)
{
    segments->dropped += count;
    upkeep_schedule(segments, true);
}
