#include "worker/session/changes.h"

#include "worker/init/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define NAMES_MAX 4096
/* A watch that is renewed without IN_MASK_ADD misses what happens meanwhile. */
#define WATCHED (IN_CREATE | IN_MOVED_TO | IN_ATTRIB | IN_ONLYDIR | IN_DONT_FOLLOW | IN_MASK_ADD)
#define BATCH_USEC USEC_PER_MSEC /* a tool can make other files there as fast as it likes */

int changes_init(struct changes *changes, const struct jail *jail, struct error *err)
{
    *changes = (struct changes){
        .plan = &jail->plan,
        .folders_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK), /* without it, it is blind */
        .is_pending = true,
    };
    changes->mounts_fd = openat(jail->proc_fd, "self/mountinfo", O_RDONLY | O_CLOEXEC);
    return changes->mounts_fd < 0 ? error_system(err, errno, "watch the jail's mounts") : 0;
}

static void watch_folder(struct changes *changes, const char *path)
{
    int number = inotify_add_watch(changes->folders_fd, path, WATCHED);
    size_t i = 0;

    if (number < 0) {
        changes->is_blind |= errno != ENOENT && errno != ENOTDIR;
        return;
    }
    while (i < changes->watch_count && changes->watches[i].number != number)
        i++;
    if (i == changes->watch_count) {
        changes->watches = must(
            reallocarray(changes->watches, ++changes->watch_count, sizeof(struct folder_watch)));
        changes->is_pending = true; /* what came there since the look was not heard of */
    }
    changes->watches[i] = (struct folder_watch){ number, .is_renewed = true };
}

void changes_watch(struct changes *changes, const char *path)
{
    AUTO_FREE char *way = must_strdup(path);

    for (char *end = strrchr(way, '/'); end > way; end = strrchr(way, '/')) {
        if (changes->names.count == NAMES_MAX)
            changes->is_blind = true;
        else if (!strv_contains(&changes->names, end + 1))
            strv_add(&changes->names, end + 1);
        *end = '\0';
        const struct place *place = mount_plan_find(changes->plan, way);
        if (!place)
            return;
        if (place->access != ACCESS_NONE)
            watch_folder(changes, way);
    }
}

void changes_end_round(struct changes *changes)
{
    size_t kept = 0;

    for (size_t i = 0; i < changes->watch_count; i++) {
        if (changes->watches[i].is_renewed)
            changes->watches[kept++] =
                (struct folder_watch){ .number = changes->watches[i].number };
        else
            inotify_rm_watch(changes->folders_fd, changes->watches[i].number);
    }
    changes->watch_count = kept;
}

uint64_t changes_prepare_poll(const struct changes *changes, struct pollfd *events)
{
    bool waits = changes->is_pending || now_usec() < changes->rest_usec;

    events[0] = (struct pollfd){ .fd = changes->mounts_fd, .events = POLLPRI };
    events[1] = (struct pollfd){ .fd = waits ? -1 : changes->folders_fd, .events = POLLIN };
    return waits ? MAX(changes->rest_usec, 1) : changes->look_usec;
}

/* Reads what was there at first, and no more: a tool can keep the queue from ever being empty. */
static void read_folder_events(struct changes *changes)
{
    char buffer[4 * KIB] __attribute__((aligned(__alignof__(struct inotify_event))));
    uint64_t begin = now_usec();
    int left = 0;

    ioctl(changes->folders_fd, FIONREAD, &left);
    for (ssize_t size; left > 0 && (size = read(changes->folders_fd, buffer, sizeof(buffer))) > 0;
         left -= (int)size) {
        for (const char *at = buffer; at < buffer + size;) {
            const struct inotify_event *event = (const void *)at;
            changes->is_pending |= event->len > 0 ? strv_contains(&changes->names, event->name)
                                                  : !(event->mask & IN_IGNORED);
            at += sizeof(*event) + event->len;
        }
    }
    if (!changes->is_pending) /* needless reading gets at most a twentieth of a core */
        changes->rest_usec = MAX(changes->rest_usec, pace_rest_until(begin) + BATCH_USEC);
}

void changes_note(struct changes *changes, const struct pollfd *events)
{
    if (events[1].revents)
        read_folder_events(changes);
    if (events[0].revents) { /* no tool can cause this one */
        changes->is_pending = true;
        changes->rest_usec = 0;
    }
}

void changes_catch_up(struct changes *changes)
{
    struct pollfd events[CHANGES_EVENTS];

    changes_prepare_poll(changes, events);
    events[1].fd = changes->folders_fd;
    if (poll(events, ARRAY_LEN(events), 0) != 0)
        changes_note(changes, events);
}
