#include "worker/paths/stamps.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define NSEC_PER_SEC INT64_C(1000000000)
#define TOO_RECENT (-1)
#define WATCHES_LEAST 16
#define WATCHES_MAX 16384
#define STIRRED_BYTES (WATCHES_MAX / 8 + 1)
#define WATCHED                                                                                    \
    (IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_MOVE_SELF | IN_ONLYDIR | IN_DONT_FOLLOW)

struct stamp {
    uint64_t inode;       /* 0 if it could not be looked at */
    int64_t changed_nsec; /* then the errno */
    uint64_t device, links;
    uint32_t mode;
    uint16_t kind, can_be_watched;
};

static int64_t nsec_of(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * NSEC_PER_SEC + (uint64_t)time.tv_nsec);
}

static struct stamp look(int folder_fd, const char *path, struct stat *status)
{
    if (fstatat(folder_fd, path, status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
        return (struct stamp){ .changed_nsec = errno };
    return (struct stamp){ status->st_ino, nsec_of(status->st_ctim), status->st_dev,
                           status->st_nlink, .mode = status->st_mode };
}

/* A second change within one tick of the clock can leave the time as it is. Some file systems count
 * in seconds, or in two. */
static struct stamp look_warily(int folder_fd, const char *path, struct stat *status)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    struct stamp stamp = look(folder_fd, path, status);
    if (stamp.inode && status->st_ctim.tv_nsec == 0)
        now.tv_sec -= 2;
    if (stamp.inode && stamp.changed_nsec >= nsec_of(now))
        stamp.changed_nsec = TOO_RECENT;
    return stamp;
}

int64_t stamps_time_of(int fd)
{
    struct stamp stamp = look_warily(fd, "", &(struct stat){ 0 });

    return stamp.inode ? stamp.changed_nsec : TOO_RECENT;
}

static int take(struct pack *stamps, enum stamp_kind kind, bool can_be_watched, const char *path,
                struct stat *status)
{
    struct stamp stamp = look_warily(AT_FDCWD, path, status);

    /* Btrfs, for one, does not count a folder's folders among its links. */
    stamp.kind = kind == STAMP_BRANCH && stamp.links < 2 ? STAMP_TIME : kind;
    stamp.can_be_watched = can_be_watched && S_ISDIR(stamp.mode);
    pack_bytes(stamps, &stamp, sizeof(stamp));
    pack_string(stamps, path);
    return stamp.inode ? 0 : -(int)stamp.changed_nsec;
}

int stamps_take(struct pack *stamps, enum stamp_kind kind, const char *path,
                struct stat *ret_status)
{
    return take(stamps, kind, false, path, ret_status);
}

int stamps_take_folder(struct pack *stamps, enum stamp_kind kind, const char *path,
                       struct stat *ret_status)
{
    return take(stamps, kind, true, path, ret_status);
}

/* Gives its path, and in `ret_rest` what follows the workspace's in that, or NULL. */
static const char *next_stamp(struct unpack *from, const struct stamps_view *view,
                              struct stamp *stamp, const char **ret_rest)
{
    unpack_bytes(from, stamp, sizeof(*stamp));
    const char *path = unpack_string(from);

    from->bad |= path[0] != '/';
    *ret_rest = view->to && path_within(path, view->from) ? path + strlen(view->from) : NULL;
    stamp->can_be_watched &= *ret_rest && **ret_rest;
    return path;
}

/* Notes the number of each watch that has had an event. Returns false if events were lost. It reads
 * what was there at first, and no more: a tool can keep the queue from ever being empty. */
static bool read_events(int watch_fd, uint8_t stirred[STIRRED_BYTES])
{
    char buffer[4 * KIB] __attribute__((aligned(__alignof__(struct inotify_event))));
    int left = 0;

    if (ioctl(watch_fd, FIONREAD, &left) < 0)
        return false;
    for (ssize_t size = 0; left > 0; left -= (int)size) {
        if ((size = read(watch_fd, buffer, sizeof(buffer))) <= 0)
            return false;
        for (const char *at = buffer; at < buffer + size;) {
            const struct inotify_event *event = (const void *)at;
            if (event->wd < 0 || event->wd > WATCHES_MAX || (event->mask & IN_IGNORED))
                return false;
            /* A folder that is still in use does not tell its own watch that it was removed, so all
             * are looked at. */
            if ((event->mask & IN_ISDIR) && (event->mask & (IN_DELETE | IN_MOVED_TO)))
                memset(stirred, 0xff, STIRRED_BYTES);
            stirred[event->wd / 8] |= 1 << event->wd % 8;
            at += sizeof(*event) + event->len;
        }
    }
    return true;
}

static bool is_near_enough(const struct stamp *then, const struct stamp *now)
{
    return then->kind > STAMP_HOSTS_TIME && now->inode && now->inode == then->inode &&
           now->device == then->device && now->mode == then->mode &&
           (then->kind != STAMP_BRANCH || now->links == then->links);
}

bool stamps_hold(const struct pack *stamps, struct stamps_view view, int watch_fd,
                 bool *ret_is_untouched)
{
    AUTO_CLOSE int workspace =
        view.to ? openat(view.root_fd, view.to + 1, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
    uint8_t stirred[STIRRED_BYTES] = { 0 };
    bool is_exact = true, is_top_exact = false;
    int number = 0;

    if (watch_fd >= 0 && !read_events(watch_fd, stirred))
        return false;
    for (struct unpack from = { .at = stamps->data, .left = stamps->size }; from.left > 0;) {
        struct stamp then;
        struct stat status;
        const char *rest, *path = next_stamp(&from, &view, &then, &rest);
        if (from.bad)
            return false;
        bool is_hosts = then.kind == STAMP_HOSTS_TIME || then.kind == STAMP_HOSTS_FILE;
        /* The top folder has no watch, so only its time shows that none in it was removed. */
        bool is_quiet = watch_fd >= 0 && then.can_be_watched && ++number <= WATCHES_MAX &&
                        !(stirred[number / 8] & 1 << number % 8) &&
                        (is_top_exact || strchr(rest + 1, '/'));
        is_exact |= is_quiet;
        if (is_quiet || (then.kind == STAMP_NAME ? is_exact : view.is_jail && is_hosts))
            continue;
        struct stamp now = rest ? look(workspace, rest + (rest[0] == '/'), &status)
                                : look(view.root_fd, path + 1, &status);
        bool is_same = now.inode == then.inode && now.device == then.device &&
                       now.changed_nsec == then.changed_nsec;
        if (!is_same && !is_near_enough(&then, &now))
            return false;
        is_exact = is_same && then.kind != STAMP_NAME;
        if (rest && !rest[0] && then.kind != STAMP_HOSTS_FILE)
            is_top_exact = is_exact;
    }
    if (ret_is_untouched)
        *ret_is_untouched = is_top_exact;
    return true;
}

/* The kernel numbers the watches from 1, which ties each to its stamp. With no `watch_fd` it only
 * counts them. Returns 0 if one fails. */
static int add_watches(const struct pack *stamps, const struct stamps_view *view, int watch_fd)
{
    int number = 0;

    for (struct unpack from = { .at = stamps->data, .left = stamps->size };
         from.left > 0 && !from.bad && number < WATCHES_MAX;) {
        struct stamp stamp;
        const char *rest;
        next_stamp(&from, view, &stamp, &rest);
        number += stamp.can_be_watched;
        AUTO_FREE char *path =
            stamp.can_be_watched && watch_fd >= 0 ? must_printf("%s%s", view->to, rest) : NULL;
        if (path && inotify_add_watch(watch_fd, path, WATCHED) != number)
            return 0;
    }
    return number;
}

/* What happened before a folder's watch began is seen by the look after it. */
int stamps_watch(const struct pack *stamps, struct stamps_view view)
{
    AUTO_CLOSE int fd = add_watches(stamps, &view, -1) < WATCHES_LEAST
                            ? -1
                            : inotify_init1(IN_CLOEXEC | IN_NONBLOCK);

    return fd >= 0 && add_watches(stamps, &view, fd) > 0 && stamps_hold(stamps, view, -1, NULL)
               ? fd_take(&fd)
               : -1;
}
