#include "daemon/server/jails/budgets.h"

static const char *const owners[BUDGET_LEVELS] = { "tenant", "caller", "host" };

/* Both are -1 where the account has no such bound, or the kernel no such count. */

static int64_t refused_forks(const struct account *account)
{
    if (account->budget.tasks == 0)
        return -1;
    return cgroup_read_number(account->cgroup_fd, "pids.events.local", "max");
}

static int64_t ooms(const struct account *account)
{
    if (account->budget.memory_bytes == 0)
        return -1;
    return cgroup_read_number(account->cgroup_fd, "memory.events.local", "oom");
}

void budgets_watch(struct budget_watch *watch, const struct account *tenant)
{
    const struct account *account = tenant;

    for (size_t level = 0; level < BUDGET_LEVELS; level++, account = account->parent) {
        watch->before[level].refused_forks = refused_forks(account);
        watch->before[level].ooms = ooms(account);
        watch->before[level].admitted = account->admitted;
        watch->before[level].alone = account->running == 1;
    }
}

/* Before Linux 6.11 a refusal is counted where the fork was tried, whichever bound refused it. */
static struct budget_hit find_full(const struct account *account, int64_t refused)
{
    for (size_t level = 0; level < BUDGET_LEVELS; level++, account = account->parent) {
        int64_t size = account->budget.tasks;
        if (size > 0 && cgroup_read_number(account->cgroup_fd, "pids.peak", NULL) >= size)
            return (struct budget_hit){ owners[level], size, refused };
    }
    return (struct budget_hit){ "host", 0, refused };
}

/* Since then it is counted at the bound, for all the calls below it together. */
static struct budget_hit find_refusing(const struct budget_watch *watch,
                                       const struct account *account)
{
    for (size_t level = 0; level < BUDGET_LEVELS; level++, account = account->parent) {
        int64_t before = watch->before[level].refused_forks;
        int64_t refused = before < 0 ? 0 : refused_forks(account) - before;
        bool alone =
            watch->before[level].alone && watch->before[level].admitted == account->admitted;
        if (refused > 0)
            return (struct budget_hit){ owners[level], account->budget.tasks, alone ? refused : 0 };
    }
    return (struct budget_hit){ 0 };
}

static struct budget_hit find_out_of_memory(const struct budget_watch *watch,
                                            const struct account *account)
{
    for (size_t level = 0; level < BUDGET_LEVELS; level++, account = account->parent)
        if (watch->before[level].ooms >= 0 && ooms(account) > watch->before[level].ooms)
            return (struct budget_hit){ owners[level], account->budget.memory_bytes, 1 };
    return (struct budget_hit){ "host", 0, 1 };
}

void budgets_finish(const struct budget_watch *watch, const struct account *tenant,
                    const struct counters *counters, int64_t own_tasks_limit,
                    struct budget_hit *tasks, struct budget_hit *memory)
{
    if (counters->refused_forks > 0 && counters->tasks_peak < own_tasks_limit)
        *tasks = find_full(tenant, counters->refused_forks);
    else if (counters->refused_forks == 0)
        *tasks = find_refusing(watch, tenant);
    if (counters->oom_kills > 0 && counters->own_ooms == 0)
        *memory = find_out_of_memory(watch, tenant);
}
