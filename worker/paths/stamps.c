#include "worker/paths/stamps.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <time.h>

#define NSEC_PER_SEC INT64_C(1000000000)
#define TOO_RECENT (-1)

struct stamp {
    uint64_t inode;       /* 0 if it could not be looked at */
    int64_t changed_nsec; /* then the errno */
    uint64_t device, links;
    uint32_t mode, kind;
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

int stamps_take(struct pack *stamps, enum stamp_kind kind, const char *path,
                struct stat *ret_status)
{
    struct stamp stamp = look_warily(AT_FDCWD, path, ret_status);

    /* Btrfs, for one, does not count a folder's folders among its links. */
    stamp.kind = kind == STAMP_BRANCH && stamp.links < 2 ? STAMP_TIME : kind;
    pack_bytes(stamps, &stamp, sizeof(stamp));
    pack_string(stamps, path);
    return stamp.inode ? 0 : -(int)stamp.changed_nsec;
}

static bool is_near_enough(const struct stamp *then, const struct stamp *now)
{
    return then->kind > STAMP_HOSTS_TIME && now->inode && now->inode == then->inode &&
           now->device == then->device && now->mode == then->mode &&
           (then->kind != STAMP_BRANCH || now->links == then->links);
}

bool stamps_hold(const struct pack *stamps, struct stamps_view view, bool *ret_is_untouched)
{
    AUTO_CLOSE int workspace =
        view.to ? openat(view.root_fd, view.to + 1, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
    bool is_exact = true;

    for (struct unpack from = { .at = stamps->data, .left = stamps->size }; from.left > 0;) {
        struct stamp then;
        struct stat status;
        unpack_bytes(&from, &then, sizeof(then));
        const char *path = unpack_string(&from);
        if (from.bad || path[0] != '/')
            return false;
        bool is_hosts = then.kind == STAMP_HOSTS_TIME || then.kind == STAMP_HOSTS_FILE;
        if (then.kind == STAMP_NAME ? is_exact : view.is_jail && is_hosts)
            continue;
        const char *rest =
            view.to && path_within(path, view.from) ? path + strlen(view.from) : NULL;
        struct stamp now = rest ? look(workspace, rest + (rest[0] == '/'), &status)
                                : look(view.root_fd, path + 1, &status);
        bool is_same = now.inode == then.inode && now.device == then.device &&
                       now.changed_nsec == then.changed_nsec;
        if (!is_same && !is_near_enough(&then, &now))
            return false;
        is_exact = is_same && then.kind != STAMP_NAME;
        if (rest && !rest[0] && then.kind != STAMP_HOSTS_FILE && ret_is_untouched)
            *ret_is_untouched = is_exact;
    }
    return true;
}
