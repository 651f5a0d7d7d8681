#include "worker/init/broadcast.h"

#include "proto/platform.h"
#include "worker/init/roster.h"

#include <signal.h>
#include <stdlib.h>

static int signal_number;
static bool has_met_new;

static void signal_once(struct member *member, const struct member *before)
{
    if (before->pid != 0)
        return;
    kill(member->pid, signal_number);
    has_met_new = true;
}

static void ignore(const struct member *member UNUSED)
{
}

/* Root's stagehand has a uid that pid 1 may not signal. A rootless one has not, so the others are
 * signaled one by one. A killed process starts no more, so that comes to an end. */
void broadcast(const struct jail *jail, int number)
{
    struct roster roster = { .seen = signal_once, .gone = ignore };

    if (!platform.is_rootless || jail->stagehand_fd < 0) {
        kill(-1, number);
        return;
    }
    signal_number = number;
    do {
        has_met_new = false;
        roster_update(&roster, jail);
    } while (number == SIGKILL && (has_met_new || roster.is_in_doubt));
    free(roster.members);
}
