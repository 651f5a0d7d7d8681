/* What is known of a jail: from the kernel, its worker and its proxy, never from the tool. */
#pragma once

#include "daemon/server/jails/budgets.h"
#include "daemon/server/jails/denials.h"
#include "daemon/server/jails/proxy.h"
#include "proto/integral.h"
#include "proto/worker.h"

struct jail_facts {
    bool may_have_run; /* final once the jail is over */
    bool confined, has_report;
    struct confinement confinement;
    struct exit_report report;
    bool knows_memory; /* `memory` is known, though pid 1 may have had nothing to tell */
    struct integral memory;

    /* Once it is closed. */
    struct counters counters;
    struct budget_hit tasks_budget, memory_budget;
    struct denial_counts denials;
    struct proxy_facts proxy;
};
