/* Which budget above a call ran out while it ran: its tenant's, its caller's or the host's. */
#pragma once

#include "daemon/server/admission/account.h"
#include "daemon/server/cgroups/cgroup.h"
#include "proto/stage.h"

struct budget_hit {
    const char *owner; /* "session", "tenant", "caller" or "host"; NULL if no budget ran out */
    int64_t size;      /* of that budget; 0 if the bound was not one of the configuration's */
    int64_t count;     /* of this call's refusals; 0 if they may all have been other calls' */
};

struct budget_watch {
    struct {
        int64_t refused_forks, ooms;
        uint64_t admitted;
        bool alone;
    } before[BUDGET_LEVELS];
};

/* Both need the call's leaf to exist: before its tool starts, and after its jail is empty. */
void budgets_watch(struct budget_watch *watch, const struct account *tenant);
void budgets_finish(const struct budget_watch *watch, const struct account *tenant,
                    const struct counters *counters, int64_t own_tasks_limit,
                    struct budget_hit *tasks, struct budget_hit *memory);
