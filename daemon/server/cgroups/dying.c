#include "daemon/server/cgroups/dying.h"

#include "daemon/server/base/background.h"
#include "daemon/server/cgroups/cgroup.h"

#include <inttypes.h>

#define REMOVALS_PER_LOOK 32
#define DYING_ALLOWED 256           /* their cache is what the next calls are likely to read */
#define BYTES_PER_DYING (128 * KIB) /* the least that the kernel takes from one in a pass */

static struct {
    bool active;
    int calls_fd;
    int64_t bytes;
} reclaim;

/* Reclaim empties removed cgroups first, and takes from live ones only in proportion. */
static void run_reclaim(void *data UNUSED)
{
    AUTO_FREE char *bytes = must_printf("%" PRId64, reclaim.bytes);

    cgroup_write(reclaim.calls_fd, "memory.reclaim", bytes);
}

static void reclaimed(void *data UNUSED)
{
    reclaim.active = false;
}

void dying_note_removal(int calls_fd)
{
    static unsigned removals;

    if (reclaim.active || ++removals % REMOVALS_PER_LOOK != 0)
        return;
    int64_t dying = cgroup_read_number(calls_fd, "cgroup.stat", "nr_dying_descendants");
    if (dying <= DYING_ALLOWED)
        return;
    reclaim.active = true;
    reclaim.calls_fd = calls_fd;
    reclaim.bytes = (dying - DYING_ALLOWED) * (int64_t)BYTES_PER_DYING;
    background_run(run_reclaim, reclaimed, NULL);
}
