#include "worker/init/charge.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#define PAUSE_MOVING (100 * USEC_PER_MSEC)
#define PAUSE_RESTING (2 * USEC_PER_SEC)
#define RESTING_SHARE 64 /* a smaller change than this part of the figure is none */

/* The server's copies serve for live usage and after a crash. They may be off by this much. */
#define DRIFT_SHARE 16
#define DRIFT_BYTES (256 * KIB)

uint64_t charge_read(const char *cgroup)
{
    static const char *const keys[] = { "anon", "shmem", "pagetables" };
    AUTO_FREE char *path = must_printf("/sys/fs/cgroup/%s/memory.stat", cgroup);
    char text[4 * KIB];
    uint64_t bytes = 0;

    if (file_read(AT_FDCWD, path, text, sizeof(text)) <= 0)
        return 0; /* a job's has gone with its processes */
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        int64_t value = keyed_number(text, keys[i]);
        bytes += value > 0 ? (uint64_t)value : 0;
    }
    return bytes;
}

bool charge_is_due(const struct pace *pace)
{
    return pace->next_usec != 0 && now_usec() >= pace->next_usec;
}

void charge_plan_next(struct pace *pace, uint64_t bytes_before, uint64_t bytes)
{
    uint64_t change = MAX(bytes, bytes_before) - MIN(bytes, bytes_before);

    if (change > bytes / RESTING_SHARE)
        pace->pause_usec = MIN(2 * pace->pause_usec, PAUSE_MOVING);
    else
        pace->pause_usec = MIN(pace->pause_usec + pace->pause_usec / 4, PAUSE_RESTING);
    pace->next_usec = now_usec() + pace->pause_usec;
}

static bool is_far(double told, double real)
{
    return MAX(told, real) - MIN(told, real) > real / DRIFT_SHARE + DRIFT_BYTES;
}

bool charge_has_drifted(const struct integral *told, const struct integral *real, uint64_t now)
{
    return is_far((double)told->bytes, (double)real->bytes) ||
           is_far(integral_read(told, now), integral_read(real, now));
}

bool charge_can_tell(void)
{
    return poll(&(struct pollfd){ .fd = WORKER_CONTROL_FD, .events = POLLOUT }, 1, 0) > 0;
}

void charge_tell(const struct memory_news *news)
{
    if (message_send(WORKER_CONTROL_FD, JOB_MEMORY, news, sizeof(*news), NULL, 0) < 0)
        _exit(1); /* no tool outlives its supervisor */
}
