#include "worker/init/disk.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <sys/wait.h>

/* With large folios, ext4 takes up to this much for a write at once, or fails it. */
#define STAGE_FLOOR_BYTES (2 * MIB)
#define STAGE_FLOOR_SHARE 8  /* of a small stage; */
#define FAILED_FLOOR_SHARE 2 /* and after a command has failed */
#define STORE_FLOOR_BYTES (64 * MIB)
#define STORE_FLOOR_INODES 256
#define STORE_FLOOR_SHARE 20       /* of a small file system */
#define BYTES_PER_INODE (32 * KIB) /* making a file takes as long as writing this much */

/* What a file system has above a floor. One that cannot be asked has no bound. */
struct room {
    uint64_t bytes, inodes;
};

static const struct room unbounded = { UINT64_MAX, UINT32_MAX };

bool disk_is_counted(const struct jail *jail)
{
    return jail->spec.n.disk_bytes > 0 && jail->stage_bytes == 0;
}

bool disk_is_watched(const struct jail *jail)
{
    return disk_is_counted(jail) || jail->store_fd >= 0;
}

uint64_t disk_written_by(int proc_fd, const char *pid)
{
    AUTO_CLOSE int process = openat(proc_fd, pid, O_PATH | O_CLOEXEC);
    char text[512];

    if (file_read(process, "io", text, sizeof(text)) <= 0)
        return 0;
    int64_t bytes = keyed_number(text, "write_bytes:");
    return (uint64_t)MAX(bytes, 0);
}

uint64_t disk_written_by_reaped(void)
{
    struct rusage usage;

    return getrusage(RUSAGE_CHILDREN, &usage) < 0 ? 0 : (uint64_t)usage.ru_oublock * 512;
}

static uint64_t above(uint64_t amount, uint64_t floor)
{
    return amount - MIN(amount, floor);
}

/* Btrfs, for one, counts no inodes. */
static struct room room_above(const struct statfs *system, uint64_t bytes, uint64_t inodes)
{
    return (struct room){ above(system->f_bavail * (uint64_t)system->f_frsize, bytes),
                          system->f_files ? above(system->f_ffree, inodes) : unbounded.inodes };
}

static struct room store_room(int store_fd)
{
    struct statfs system;

    if (store_fd < 0 || fstatfs(store_fd, &system) < 0 || system.f_blocks == 0)
        return unbounded;
    uint64_t size = system.f_blocks * (uint64_t)system.f_frsize;
    return room_above(&system, MIN(STORE_FLOOR_BYTES, size / STORE_FLOOR_SHARE),
                      MIN(STORE_FLOOR_INODES, system.f_files / STORE_FLOOR_SHARE));
}

static struct room stage_room(const struct jail *jail, uint64_t floor_share)
{
    struct statfs system;

    if (jail->stage_bytes == 0 || statfs(jail->plan.workspace, &system) < 0)
        return unbounded;
    uint64_t size = system.f_blocks * (uint64_t)system.f_frsize;
    return room_above(&system, MIN(STAGE_FLOOR_BYTES, size / floor_share), 0);
}

/* 0 if either has run out. */
static uint64_t as_bytes(struct room room)
{
    return MIN(room.bytes, MIN(room.inodes, unbounded.inodes) * BYTES_PER_INODE);
}

bool disk_store_is_full(int store_fd)
{
    return as_bytes(store_room(store_fd)) == 0;
}

uint64_t disk_store_room(int store_fd)
{
    return store_room(store_fd).bytes;
}

bool disk_stage_is_full(const struct jail *jail)
{
    return as_bytes(stage_room(jail, STAGE_FLOOR_SHARE)) == 0;
}

/* Reaching the limit counts as over it, since RLIMIT_FSIZE stops one file just there. A full stage
 * ends nothing, so it is no reason to hurry. */
struct disk_look disk_look(const struct jail *jail, uint64_t written_bytes)
{
    uint64_t own =
        disk_is_counted(jail) ? above(jail->spec.n.disk_bytes, written_bytes) : UINT64_MAX;
    uint64_t stage = as_bytes(stage_room(jail, STAGE_FLOOR_SHARE));
    uint64_t store = as_bytes(store_room(jail->store_fd));

    return (struct disk_look){ .is_over = own == 0,
                               .is_stage_full = stage == 0,
                               .is_store_full = store == 0,
                               .room_bytes = MIN(MIN(own, store), stage ? stage : UINT64_MAX) };
}

void disk_note_exit(const struct jail *jail, struct disk_look last, bool began_on_full_stage,
                    struct exit_report *report)
{
    report->over_disk |= disk_is_counted(jail) && WIFSIGNALED(report->wait_status) &&
                         WTERMSIG(report->wait_status) == SIGXFSZ;
    report->stage_full |=
        report->wait_status != 0 && as_bytes(stage_room(jail, FAILED_FLOOR_SHARE)) == 0;
    report->stage_full = last.is_stage_full || (report->stage_full && !began_on_full_stage);
}
