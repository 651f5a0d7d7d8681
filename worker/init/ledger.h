/* Adds up the CPU time of some processes from looks at them, so that each part is counted once.
 *
 * A process's time is counted while it lives. When it is waited for, the kernel hands all of that
 * time to its parent, and only the part that no look has seen is new. If nobody waits for it, the
 * kernel forgets that part. */
#pragma once

#include "worker/init/roster.h"

struct ledger {
    struct cpu_time used;     /* as of the last settlement */
    struct cpu_time lived;    /* since then, by those that were looked at */
    struct cpu_time handed;   /* since then, to their parents by those that were waited for */
    struct cpu_time expected; /* to be handed over, and counted already */
    bool expects_more;        /* one has gone since then */
};

void cpu_time_add(struct cpu_time *sum, struct cpu_time more);

void ledger_note_seen(struct ledger *ledger, const struct member *now, const struct member *before);
void ledger_note_gone(struct ledger *ledger, const struct member *member);
void ledger_note_reaped(struct ledger *ledger, struct cpu_time with_children); /* by pid 1 */

/* After each look at all of them. Returns what it has added to `used`. */
struct cpu_time ledger_settle(struct ledger *ledger);
