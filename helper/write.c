/* The whole input goes into a draft first, so the file is not touched until all of it has come. */

#include "helper/channel.h"
#include "helper/lookup.h"
#include "helper/verbs.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINKS_MAX 40 /* as the kernel has it */
#define MODE_BITS 01777

struct target {
    int folder;
    char path[PATH_MAX];
    const char *name; /* in `folder`; points into `path` */
    int old;          /* O_PATH, or negative if there is no such file yet */
    mode_t old_mode;
    bool in_place; /* the draft is copied into the file, and does not take its place */

    int draft, draft_folder;
    char draft_name[48]; /* empty while it has none */
    char *buffer;
};

static void target_done(struct target *t)
{
    if (t->draft_name[0])
        unlinkat(t->draft_folder, t->draft_name, 0);
    fd_close(&t->folder);
    fd_close(&t->old);
    fd_close(&t->draft);
    fd_close(&t->draft_folder);
    free(t->buffer);
}

/* Finds the folder and the name, after the links that the path ends with. */
static int find_name(struct target *t, const char *path)
{
    char next[PATH_MAX];

    if (snprintf(next, sizeof(next), "%s", path) >= (int)sizeof(next))
        return -ENAMETOOLONG;
    for (int links = 0; links <= LINKS_MAX; links++) {
        const char *above = lookup_split(memcpy(t->path, next, sizeof(next)), &t->name);
        if (str_equal(t->name, "") || str_equal(t->name, ".") || str_equal(t->name, ".."))
            return -EISDIR;
        int r = links == 0 ? lookup_make_folders(above) : 0;
        if (r < 0)
            return r;
        AUTO_CLOSE int from = t->folder;
        t->folder = openat(links == 0 ? AT_FDCWD : from, above, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (t->folder < 0)
            return -errno;
        if (lookup_is_in_proc(t->folder))
            return -EACCES; /* its links are not what they read as */
        ssize_t length = readlinkat(t->folder, t->name, next, sizeof(next) - 1);
        if (length < 0)
            return errno == EINVAL || errno == ENOENT ? 0 : -errno;
        next[length] = '\0';
    }
    return -ELOOP;
}

static int find_old(struct target *t)
{
    struct stat status = { 0 };
    struct statx more;

    t->old = lookup_find_file(t->folder, t->name, O_NOFOLLOW, &status);
    if (t->old < 0)
        return t->old;
    if (faccessat(AT_FDCWD, lookup_fd_path(t->old).text, W_OK, AT_EACCESS) < 0 ||
        statx(t->old, "", AT_EMPTY_PATH, 0, &more) < 0)
        return -errno;
    t->old_mode = status.st_mode;
    t->in_place |= (more.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
    return 0;
}

static const char *name_draft(struct target *t)
{
    snprintf(t->draft_name, sizeof(t->draft_name), ".tooljail-%d-%" PRIx64, getpid(),
             realtime_usec());
    return t->draft_name;
}

static int open_draft(struct target *t, const char *folder)
{
    fd_close(&t->draft_folder);
    t->draft_folder = openat(t->folder, folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (t->draft_folder < 0)
        return -errno;
    t->draft = openat(t->draft_folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (t->draft < 0 && errno == EOPNOTSUPP)
        t->draft =
            openat(t->draft_folder, name_draft(t), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
    if (t->draft < 0)
        t->draft_name[0] = '\0';
    return t->draft < 0 ? -errno : 0;
}

static int prepare(struct target *t, const struct write_order *order)
{
    int r = find_name(t, order->path);

    if (r < 0)
        return r;
    r = find_old(t);
    if (r < 0 && r != -ENOENT)
        return r;
    r = open_draft(t, ".");
    if (t->old >= 0 && (r == -EROFS || r == -EACCES)) {
        t->in_place = true;
        r = open_draft(t, "/tmp");
    }
    if (r < 0 || (order->mode < 0 && t->old < 0))
        return r;
    mode_t mode = order->mode < 0 ? t->old_mode : (mode_t)order->mode;
    return fchmod(t->draft, mode & MODE_BITS) < 0 ? -errno : 0;
}

/* After a failure to write, which is left in *failure, the input is thrown away. */
static int receive_bytes(struct target *t, uint64_t size, int *failure)
{
    while (size > 0) {
        ssize_t n = channel_read(t->buffer, MIN(size, CHANNEL_CHUNK));
        if (n < 0)
            return (int)n;
        if (*failure == 0)
            *failure = write_all(t->draft, t->buffer, (size_t)n);
        size -= (uint64_t)n;
    }
    return 0;
}

static int receive_frames(struct target *t, int *failure)
{
    int r = channel_begin(-1);

    while (r == 0) {
        uint32_t length = 0;
        for (size_t done = 0; done < sizeof(length);) {
            ssize_t n = channel_read((char *)&length + done, sizeof(length) - done);
            if (n < 0)
                return (int)n;
            done += (size_t)n;
        }
        length = be32toh(length);
        if (length == 0)
            break;
        r = length > HELPER_FRAME_MAX ? -HELPER_BAD_FRAME : receive_bytes(t, length, failure);
    }
    return r;
}

/* NFS reports a failed write when any copy of the descriptor is closed. */
static int flush(int fd)
{
    int copy = dup(fd);

    return copy < 0 || close(copy) < 0 ? -errno : 0;
}

static int replace(struct target *t)
{
    if (!t->draft_name[0] && linkat(AT_FDCWD, lookup_fd_path(t->draft).text, t->folder,
                                    name_draft(t), AT_SYMLINK_FOLLOW) < 0)
        return -errno;
    if (renameat(t->folder, t->draft_name, t->folder, t->name) < 0)
        return -errno;
    t->draft_name[0] = '\0';
    return 0;
}

/* Another writer may have made the file since it was looked for. */
static int open_in_place(struct target *t, int flags)
{
    if (t->old < 0) {
        int fd = openat(t->folder, t->name, flags | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd >= 0 || errno != EEXIST)
            return fd < 0 ? -errno : fd;
        int r = find_old(t);
        if (r < 0)
            return r;
    }
    return lookup_open(t->old, flags);
}

static int copy_in_place(struct target *t, const struct write_order *order)
{
    AUTO_CLOSE int fd = open_in_place(t, O_WRONLY | (order->append ? O_APPEND : 0));
    off_t size = lseek(t->draft, 0, SEEK_CUR);

    if (fd < 0)
        return fd;
    /* Where the file system can tell, a full disk shows before the first byte is changed. */
    off_t start = order->append ? lseek(fd, 0, SEEK_END) : 0;
    if (fallocate(fd, FALLOC_FL_KEEP_SIZE, start, size) < 0 && (errno == ENOSPC || errno == EDQUOT))
        return -errno;
    if (order->mode >= 0 && fchmod(fd, (mode_t)order->mode & MODE_BITS) < 0)
        return -errno;
    for (off_t done = 0; done < size;) {
        ssize_t n = pread(t->draft, t->buffer, CHANNEL_CHUNK, done);
        if (n <= 0)
            return n < 0 ? -errno : -EIO;
        int r = write_all(fd, t->buffer, (size_t)n);
        if (r < 0)
            return r;
        done += n;
    }
    return !order->append && ftruncate(fd, size) < 0 ? -errno : flush(fd);
}

int errand_write(const struct write_order *order)
{
    __attribute__((cleanup(target_done))) struct target t = {
        .folder = -1,
        .old = -1,
        .draft = -1,
        .draft_folder = -1,
        .in_place = order->append,
        .buffer = must_calloc(CHANNEL_CHUNK, 1),
    };
    int failure = 0, r = prepare(&t, order);

    if (r == 0)
        r = order->frames ? receive_frames(&t, &failure)
                          : receive_bytes(&t, (uint64_t)order->size, &failure);
    if (r == 0)
        r = failure < 0 ? failure : flush(t.draft);
    if (r < 0)
        return r;
    return t.in_place ? copy_in_place(&t, order) : replace(&t);
}
