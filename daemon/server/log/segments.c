/* The log's thread only appends, reserves and creates. Syncing and deleting are the upkeep: one
 * background job at a time, on a copy of the list. */
#include "daemon/server/log/segments.h"

#include "daemon/server/base/background.h"
#include "daemon/server/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define RESERVE_STEP MIB
#define RESERVE_BLOCK (64 * KIB)
#define TICK_USEC (20 * USEC_PER_MSEC) /* file times advance in steps no longer than this */

struct segments {
    struct segment_list list;
    char *state_dir;
    log_folder_fn *open_folder;
    char *folder_path;         /* where the folder was when it was opened */
    size_t dropped;            /* the first of the list, which wait to be deleted */
    uint64_t unsealed;         /* segments that start before this are complete and on disk */
    int fd;                    /* of the last segment */
    uint64_t reserved;         /* its blocks are allocated up to this offset */
    bool torn;                 /* it ends inside a line */
    uint64_t restart;          /* it is damaged, and the next segment starts here; or 0 */
    uint64_t checked_usec;     /* when all segments were last looked at */
    struct stamp folder_stamp; /* at that time; or zeros */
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

/* Cutting a file to its own size gives back the blocks reserved beyond it. That changes its stamp,
 * so it is not done again. */
static int segment_sync(const struct segment_list *list, size_t index, bool seal)
{
    const struct segment *segment = &list->items[index];
    AUTO_CLOSE int fd = segment_open(list, segment->start, O_WRONLY);
    struct stat status;

    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    if (fstat(fd, &status) < 0)
        return -errno;
    bool has_spare = status.st_blocks * S_BLKSIZE > status.st_size + (off_t)RESERVE_BLOCK / 2;
    if (seal && has_spare && ftruncate(fd, status.st_size) < 0)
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
        int r = unlinkat(list->dir_fd, segment_name(list, start).text, 0);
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

    for (size_t i = 0; i < job->deleted; i++)
        index_unref(list->items[i].index);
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

static struct segment *segments_last(const struct segments *segments)
{
    return &segments->list.items[segments->list.count - 1];
}

/* Empty if the kernel does not say. */
static char *folder_path(int dir_fd)
{
    AUTO_FREE char *link = must_printf("/proc/self/fd/%d", dir_fd);
    char path[PATH_MAX];
    ssize_t size = readlink(link, path, sizeof(path));

    return must_printf("%.*s", (int)MAX(size, 0), path);
}

static bool folder_moved(const struct segments *segments)
{
    AUTO_FREE char *path = folder_path(segments->list.dir_fd);

    return !str_equal(path, segments->folder_path);
}

/* Takes the folder that is at the log's path now, with any files that root has put there. */
static int folder_follow(struct segments *segments, struct error *err)
{
    int fd = segments->open_folder(LOG_RECEIPTS, err);

    if (fd < 0)
        return fd;
    fd_close(&segments->list.dir_fd);
    segments->list.dir_fd = fd;
    free(segments->folder_path);
    segments->folder_path = folder_path(fd);
    return 0;
}

/* Goes on in the last segment: it still has the room that was reserved for the open calls. */
static int segments_load(struct segments *segments, const char *state_dir, struct error *err)
{
    struct segment_list *list = &segments->list;
    char last_byte = '\n';

    list->state_dir = segments->state_dir = must_strdup(state_dir);
    int r = folder_follow(segments, err);
    if (r == 0)
        r = segment_list_read(list, err);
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

int segments_open(struct event_base *base, const char *state_dir, log_folder_fn *open_folder,
                  struct segments **ret_segments, struct error *err)
{
    struct segments *segments = must_calloc(1, sizeof(*segments));

    segments->fd = segments->list.dir_fd = -1;
    segments->open_folder = open_folder;
    segments->timer = must(evtimer_new(base, upkeep_start, segments));
    int r = segments_load(segments, state_dir, err);
    if (r < 0) {
        segments_close(segments);
        return r;
    }
    *ret_segments = segments;
    return 0;
}

/* The upkeep that follows finds its work done, and brings the list up to date. */
void segments_settle(const struct segments *segments)
{
    upkeep_work(&(struct upkeep){
        .list = segments->list, .dropped = segments->dropped, .unsealed = segments->unsealed });
}

void segments_close(struct segments *segments)
{
    if (!segments)
        return;
    if (segments->fd >= 0)
        segments_settle(segments);
    event_free(segments->timer);
    fd_close(&segments->fd);
    segment_list_done(&segments->list);
    free(segments->folder_path);
    free(segments->state_dir);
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

static bool segment_is_open(const struct segments *segments, const struct segment *segment)
{
    return segment == segments_last(segments) && !segments->restart;
}

static uint64_t regular_size(const struct stat *status)
{
    return S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0;
}

/* Returns 1 if the file under a segment's name is not the one that was written. */
static int segment_differs(const struct segments *segments, const struct segment *segment,
                           struct stat *ret_named)
{
    const struct segment_list *list = &segments->list;
    uint64_t written = segment->end - segment->start;
    struct stat opened;

    *ret_named = (struct stat){ 0 };
    int r = segment_stat(list, segment->start, ret_named);
    if (r < 0 && r != -ENOENT)
        return r;
    if (!segment_is_open(segments, segment))
        return regular_size(ret_named) < written;
    if (fstat(segments->fd, &opened) < 0)
        return -errno;
    return !same_file(ret_named, &opened) || regular_size(ret_named) != written;
}

/* Returns 1 for a segment that differs, which then becomes what is there now. */
static int segment_check(struct segments *segments, struct segment *segment)
{
    uint64_t written = segment->end - segment->start;
    struct stat named;
    struct error err;

    int r = segment_differs(segments, segment, &named);
    bool is_foreign = S_ISREG(named.st_mode) && named.st_uid != geteuid();
    if ((r != 0 || is_foreign) && folder_follow(segments, &err) == 0)
        r = segment_differs(segments, segment, &named);
    if (r > 0 || (r == 0 && !stamp_equal(stamp_of(&named), segment->stamp))) {
        index_unref(segment->index);
        segment->index = NULL;
        segment->stamp = stamp_of(&named);
        segment->changes++;
    }
    if (r <= 0)
        return r;

    AUTO_FREE char *path = segment_path(&segments->list, segment->start);
    uint64_t size = regular_size(&named);
    log_line(LOG_ERR, "%s was %s outside the supervisor; the receipt log goes on", path,
             named.st_nlink == 0 ? "removed"
             : size < written    ? "cut short"
                                 : "changed");
    /* The gap of one byte tells later readers that something happened here. */
    if (segment_is_open(segments, segment))
        segments->restart = segment->start + MAX(size, written) + 1;
    segment->end = segment->start + size;
    return 1;
}

/* Zeros while the folder's last change is so recent that another could leave the same stamp. */
static struct stamp folder_stamp(const struct segments *segments)
{
    struct stat status;

    if (fstat(segments->list.dir_fd, &status) < 0)
        return (struct stamp){ 0 };
    struct stamp stamp = stamp_of(&status);
    uint64_t changed_usec = stamp.modified_sec * USEC_PER_SEC + stamp.modified_nsec / 1000;
    return realtime_usec() - changed_usec < TICK_USEC ? (struct stamp){ 0 } : stamp;
}

static bool names_changed(const struct segments *segments)
{
    struct stamp stamp = folder_stamp(segments);

    return stamp.inode == 0 || !stamp_equal(stamp, segments->folder_stamp) ||
           folder_moved(segments);
}

int segments_check(struct segments *segments, enum check check)
{
    struct segment_list view = segments_view(segments);
    bool all = check == CHECK_ALL || now_usec() - segments->checked_usec >= USEC_PER_SEC ||
               (check == CHECK_NAMES && names_changed(segments));
    struct error err;

    int found = all && folder_moved(segments) ? folder_follow(segments, &err) : 0;
    if (found == 0)
        found = segment_check(segments, segments_last(segments));
    if (found < 0 || (found == 0 && !all))
        return found;
    segments->checked_usec = now_usec();
    segments->folder_stamp = folder_stamp(segments);
    for (size_t i = 0; i + 1 < view.count; i++)
        found |= segment_check(segments, &view.items[i]) > 0;
    return found;
}

int segments_reserve(struct segments *segments, uint64_t room_bytes)
{
    const struct segment *last = segments_last(segments);
    uint64_t size = last->end - last->start;

    if (segments->restart) {
        struct error err;
        int r = folder_follow(segments, &err);
        return r < 0 ? r : segments_rotate(segments, room_bytes);
    }
    if (size + room_bytes <= segments->reserved)
        return 0;
    segments->reserved = MAX(segments->reserved, size);
    return file_reserve(segments->fd, &segments->reserved, size + room_bytes);
}

int segments_rotate(struct segments *segments, uint64_t room_bytes)
{
    struct segment_list *list = &segments->list;
    uint64_t start = MAX(segments_end(segments), segments->restart);
    uint64_t reserved = 0;
    AUTO_CLOSE int fd = segment_open(list, start, O_WRONLY | O_APPEND | O_CREAT | O_EXCL);

    if (fd < 0)
        return fd;
    int r = file_reserve(fd, &reserved, room_bytes);
    if (r < 0) {
        unlinkat(list->dir_fd, segment_name(list, start).text, 0);
        return r;
    }
    segment_list_add(list, start, (struct stamp){ 0 });
    fd_close(&segments->fd);
    segments->fd = fd_take(&fd);
    segments->reserved = reserved;
    segments->torn = false;
    segments->restart = 0;
    upkeep_schedule(segments, true);
    return 0;
}

static int segments_write(struct segments *segments, const char *text, size_t size)
{
    struct stat status;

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
    if (fstat(segments->fd, &status) == 0)
        segments_last(segments)->stamp = stamp_of(&status);
    return 0;
}

int segments_append(struct segments *segments, const char *lines, size_t size)
{
    if (segments->restart)
        return -EIO;
    int r =
        segments->torn ? segments_write(segments, RECORD_TORN_MARK, strlen(RECORD_TORN_MARK)) : 0;

    return r < 0 ? r : segments_write(segments, lines, size);
}

void segments_drop(struct segments *segments, size_t count)
{
    segments->dropped += count;
    upkeep_schedule(segments, true);
}
