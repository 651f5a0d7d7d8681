#include "worker/init/ledger.h"

void cpu_time_add(struct cpu_time *sum, struct cpu_time more)
{
    sum->user_usec += more.user_usec;
    sum->system_usec += more.system_usec;
}

static struct cpu_time excess(struct cpu_time time, struct cpu_time over)
{
    return (struct cpu_time){ MAX(time.user_usec - over.user_usec, 0),
                              MAX(time.system_usec - over.system_usec, 0) };
}

void ledger_note_seen(struct ledger *ledger, const struct member *now, const struct member *before)
{
    cpu_time_add(&ledger->lived, excess(now->own, before->own));
    cpu_time_add(&ledger->handed, excess(now->of_children, before->of_children));
}

void ledger_note_gone(struct ledger *ledger, const struct member *member)
{
    cpu_time_add(&ledger->expected, member->own);
    cpu_time_add(&ledger->expected, member->of_children);
    ledger->expects_more = true;
}

void ledger_note_reaped(struct ledger *ledger, struct cpu_time with_children)
{
    cpu_time_add(&ledger->handed, with_children);
}

/* A parent may have been read just before it waited, so what is expected gets one more look to turn
 * up. After that it never will, and must not be held against other children's time. */
struct cpu_time ledger_settle(struct ledger *ledger)
{
    struct cpu_time added = excess(ledger->handed, ledger->expected);
    struct ledger next = { .used = ledger->used };

    cpu_time_add(&added, ledger->lived);
    cpu_time_add(&next.used, added);
    if (ledger->expects_more)
        next.expected = excess(ledger->expected, ledger->handed);
    *ledger = next;
    return added;
}
