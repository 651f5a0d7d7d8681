/* A pass goes once through the segments, newest first, with one background job for each that is
 * behind. Indexes are made from the files alone, so beginning and ending a call do nothing for
 * them. The open segment's index is extended by each pass and is never saved. */
#include "daemon/server/log/indexer.h"

#include "daemon/server/base/background.h"
#include "daemon/server/base/log.h"
#include "daemon/server/log/index_build.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define SUFFIX ".index"

struct indexer {
    struct segments *segments;
    log_folder_fn *open_folder;
    struct event *timer;
    uint64_t before; /* the pass has yet to see the segments that start before this */
    int dir_fd;      /* opened when a pass first needs it */
    bool in_pass, folder_tried, spares_disk;
    bool woken; /* since the last pass began */
};

struct job {
    struct indexer *owner; /* not for the thread */
    struct segment_list list;
    size_t number;
    int dir_fd; /* to save the index in, or -1 */
    bool prune, save;
    struct index *index;
};

static struct position_text index_name(const struct segment_list *list, size_t number)
{
    return position_format(list->identity, list->items[number].start, SUFFIX);
}

static int folder_open(const struct indexer *indexer)
{
    struct error err;
    int fd = indexer->open_folder(LOG_INDEX, &err);

    if (fd < 0)
        log_line(LOG_WARNING, "%s; the receipt log's index is kept only in memory", err.message);
    return MAX(fd, -1);
}

/* Removes the indexes of segments that are gone. */
static void folder_prune(int dir_fd, const struct segment_list *list)
{
    AUTO_CLOSEDIR DIR *dir = dir_open_at(dir_fd, ".");

    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        uint32_t identity = 0;
        uint64_t start = 0;

        if (position_parse(entry->d_name, SUFFIX, &identity, &start) &&
            (identity != list->identity || list->items[segment_at(list, start)].start != start))
            unlinkat(dir_fd, entry->d_name, 0);
    }
}

static void job_work(void *data)
{
    struct job *job = data;

    if (job->prune)
        folder_prune(job->dir_fd, &job->list);
    job->index = index_build(&job->list, job->number);
    if (job->index && job->save)
        index_save(job->index, job->dir_fd, index_name(&job->list, job->number).text);
}

static void job_done(void *data)
{
    AUTO_FREE struct job *job = data;
    struct segment_list view = segments_view(job->owner->segments);
    const struct segment *was = &job->list.items[job->number];
    struct segment *segment = &view.items[segment_at(&view, was->start)];

    if (job->index && segment->start == was->start && segment->changes == was->changes) {
        index_unref(segment->index);
        segment->index = index_ref(job->index);
        if (job->index->head.complete)
            segment->stamp = job->index->head.stamp;
    }
    index_unref(job->index);
    segment_list_done(&job->list);
    fd_close(&job->dir_fd);
    /* Through the loop, so that a stop does not wait for the whole pass. */
    evtimer_add(job->owner->timer, &(struct timeval){ 0 });
}

static bool job_start(struct indexer *indexer, size_t number)
{
    struct job *job = must_calloc(1, sizeof(*job));

    *job = (struct job){ .owner = indexer, .number = number, .dir_fd = -1 };
    if (segments_copy(indexer->segments, &job->list) < 0) {
        free(job);
        return false;
    }
    if (number + 1 < job->list.count) {
        bool is_first = !indexer->folder_tried;
        indexer->folder_tried = true;
        if (is_first)
            indexer->dir_fd = folder_open(indexer);
        job->dir_fd = fcntl(indexer->dir_fd, F_DUPFD_CLOEXEC, 0);
        job->save = job->dir_fd >= 0 && !indexer->spares_disk;
        job->prune = is_first && job->dir_fd >= 0;
    }
    indexer->before = job->list.items[number].start;
    background_run(job_work, job_done, job);
    return true;
}

static bool is_behind(const struct segment_list *list, size_t number)
{
    const struct segment *segment = &list->items[number];

    if (segment->grown || segment->end == segment->start ||
        segment->end - segment->start > UINT32_MAX)
        return false;
    if (number + 1 < list->count)
        return !segment->index || !segment->index->head.complete;
    return segment_indexed_end(segment) < segment->end;
}

static void pass_step(UNUSED evutil_socket_t fd, UNUSED short events, void *data)
{
    struct indexer *indexer = data;
    struct segment_list view = segments_view(indexer->segments);

    if (!indexer->in_pass) {
        indexer->in_pass = true;
        indexer->woken = false;
        indexer->before = UINT64_MAX;
    }
    for (size_t i = view.count; i > 0; i--)
        if (view.items[i - 1].start < indexer->before && is_behind(&view, i - 1) &&
            job_start(indexer, i - 1))
            return;
    indexer->in_pass = indexer->folder_tried = false;
    fd_close(&indexer->dir_fd);
    if (indexer->woken)
        evtimer_add(indexer->timer, &(struct timeval){ .tv_sec = 1 });
}

void indexer_wake(struct indexer *indexer)
{
    if (!indexer->woken && !indexer->in_pass)
        evtimer_add(indexer->timer, &(struct timeval){ .tv_sec = 1 });
    indexer->woken = true;
}

void indexer_spare_disk(struct indexer *indexer, bool spares_disk)
{
    indexer->spares_disk = spares_disk;
}

static bool index_fits(const struct index *index, const struct segment *segment)
{
    const struct index_head *head = &index->head;

    return stamp_equal(head->stamp, segment->stamp) && !segment->grown &&
           head->whole.start == segment->start && head->whole.end == segment->end;
}

static void load_all(struct indexer *indexer)
{
    struct segment_list view = segments_view(indexer->segments);
    AUTO_CLOSE int dir_fd = folder_open(indexer);

    if (dir_fd < 0)
        return;
    folder_prune(dir_fd, &view);
    for (size_t i = 0; i + 1 < view.count; i++) {
        struct index *index = index_load(dir_fd, index_name(&view, i).text);
        if (index && index_fits(index, &view.items[i]))
            view.items[i].index = index;
        else
            index_unref(index);
    }
}

struct indexer *indexer_new(struct event_base *base, struct segments *segments,
                            log_folder_fn *open_folder)
{
    struct indexer *indexer = must_calloc(1, sizeof(*indexer));

    *indexer = (struct indexer){ .segments = segments, .open_folder = open_folder, .dir_fd = -1 };
    indexer->timer = must(evtimer_new(base, pass_step, indexer));
    load_all(indexer);
    indexer_wake(indexer);
    return indexer;
}

void indexer_free(struct indexer *indexer)
{
    if (!indexer)
        return;
    event_free(indexer->timer);
    fd_close(&indexer->dir_fd);
    free(indexer);
}
