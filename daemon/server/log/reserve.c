#include "daemon/server/log/reserve.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define BLOCKS_FILE "reserve"
#define INODE_FILE "reserve-%d"
#define INODES 20 /* enough for all segments of a log that is smaller than the reserve */
#define DISK_SHARE 4
#define DISK_BYTES_LEAST (10 * MIB) /* a smaller file system gets no reserve */
#define STEPS 32
#define BLOCK (4 * KIB)

static int open_file(const struct reserve *reserve, const char *name)
{
    return openat(reserve->dir_fd, name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                  0600);
}

/* The folder may be deleted at any time. */
static void follow_folder(struct reserve *reserve)
{
    struct stat status;
    struct error ignored;

    if (fstat(reserve->dir_fd, &status) == 0 && status.st_nlink > 0)
        return;
    fd_close(&reserve->dir_fd);
    int fd = reserve->open_folder(LOG_INDEX, &ignored);
    reserve->dir_fd = MAX(fd, -1);
}

static void take_inodes(const struct reserve *reserve)
{
    struct stat status;

    for (int i = 0; i < INODES; i++) {
        AUTO_FREE char *name = must_printf(INODE_FILE, i);
        if (fstatat(reserve->dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            continue;
        AUTO_CLOSE int fd = open_file(reserve, name);
        if (fd < 0)
            return;
    }
}

/* Returns why some are missing, as an errno, or 0. */
static int take_blocks(struct reserve *reserve)
{
    AUTO_CLOSE int fd = open_file(reserve, BLOCKS_FILE);
    uint64_t goal = reserve->goal_bytes;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 ||
        ((uint64_t)status.st_size > goal && ftruncate(fd, (off_t)goal) < 0))
        return errno;
    /* A copy of the file may have holes. */
    uint64_t bytes = status.st_blocks * S_BLKSIZE < status.st_size ? 0 : (uint64_t)status.st_size;
    for (uint64_t step = goal; bytes < goal && step >= BLOCK;) {
        step = MIN(step, goal - bytes);
        if (fallocate(fd, 0, (off_t)bytes, (off_t)step) == 0)
            bytes += step;
        else
            step = step / 2 / BLOCK * BLOCK;
    }
    reserve->bytes = MIN(bytes, goal);
    return bytes < goal ? errno : 0;
}

void reserve_take(struct reserve *reserve)
{
    struct statvfs disk;

    reserve->taken_usec = now_usec();
    reserve->goal_bytes = reserve->bytes = 0;
    follow_folder(reserve);
    if (fstatvfs(reserve->dir_fd, &disk) < 0 || disk.f_blocks * disk.f_frsize < DISK_BYTES_LEAST)
        return;
    reserve->goal_bytes =
        MIN(reserve->wanted_bytes, disk.f_blocks * disk.f_frsize / DISK_SHARE) / BLOCK * BLOCK;
    int code = take_blocks(reserve);
    if (code == 0 || code == ENOSPC)
        take_inodes(reserve);
    else /* as without fallocate */
        reserve->goal_bytes = reserve->bytes = 0;
}

bool reserve_is_short(const struct reserve *reserve)
{
    return reserve->bytes < reserve->goal_bytes;
}

bool reserve_give(struct reserve *reserve, uint64_t kept_bytes)
{
    if (reserve->bytes <= kept_bytes)
        return false;
    for (int i = 0; i < INODES; i++) {
        AUTO_FREE char *name = must_printf(INODE_FILE, i);
        if (unlinkat(reserve->dir_fd, name, 0) == 0)
            break;
    }
    AUTO_CLOSE int fd = open_file(reserve, BLOCKS_FILE);
    reserve->bytes -= MIN(reserve->bytes, roundup(reserve->goal_bytes / STEPS, BLOCK));
    return fd >= 0 && ftruncate(fd, (off_t)reserve->bytes) == 0;
}
