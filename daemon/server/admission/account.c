#include "daemon/server/admission/account.h"

#include "daemon/server/cgroups/cgroup.h"
#include "lib/policy/plans.h"
#include "proto/platform.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LEVELS 3
#define CALLER_BYTES_MAX (256 * MIB)
#define TENANT_BYTES_LITTLE (4 * MIB)

static struct account *host;

static int compare(const void *a, const void *b)
{
    return strcmp(((const struct account *)a)->name, ((const struct account *)b)->name);
}

static struct account *account_new(struct account *parent, const char *name)
{
    struct account *account = must_calloc(1, sizeof(*account));

    *account = (struct account){
        .parent = parent, .name = must_strdup(name), .references = 1, .cgroup_fd = -1
    };
    account->budget.weight = 100;
    TAILQ_INIT(&account->queued_children);
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        TAILQ_INIT(&account->lanes[lane].turns);
        TAILQ_INIT(&account->lanes[lane].children);
    }
    TAILQ_INIT(&account->waiting);
    TAILQ_INIT(&account->spares);
    if (parent) {
        account_ref(parent);
        must(tsearch(account, &parent->children, compare));
    }
    return account;
}

struct account *account_named(struct account *parent, const char *cgroup_name)
{
    struct account **node =
        tfind(&(struct account){ .name = (char *)cgroup_name }, &parent->children, compare);

    return node ? account_ref(*node) : account_new(parent, cgroup_name);
}

struct account *account_host_init(int calls_fd)
{
    host = account_new(NULL, "calls");
    host->cgroup_fd = calls_fd;
    host->cgroup_outdated = true;
    return host;
}

struct account *account_host(void)
{
    return host;
}

struct account *account_of_caller(uid_t uid)
{
    AUTO_FREE char *name = must_printf("uid-%u", uid);

    return account_named(host, name);
}

struct account *account_of_tenant(struct account *caller, const char *tenant)
{
    AUTO_FREE char *name = must_printf("tenant-%s", tenant);

    return account_named(caller, name);
}

struct account *account_ref(struct account *account)
{
    account->references++;
    return account;
}

void account_unref(struct account *account)
{
    while (account && --account->references == 0 && account->parent) {
        struct account *parent = account->parent;
        assert(account->buffered_bytes == 0 && account->running == 0 && account->queued == 0);
        tdelete(account, &parent->children, compare);
        free(account->name);
        free(account);
        account = parent;
    }
}

static int apply_budget(struct account *account, struct error *err)
{
    const struct budget *budget = &account->budget;
    struct limits limits = { .value = { [LIMIT_MEMORY] = budget->memory_bytes,
                                        [LIMIT_TASKS] = budget->tasks,
                                        [LIMIT_CPU] = budget->cpu_percent,
                                        [LIMIT_CPU_WEIGHT] = budget->weight } };
    int r = platform_switch_controllers(account->cgroup_fd, true);

    if (r < 0)
        error_system(err, -r, "enable the controllers in %s", account->name);
    else
        r = cgroup_set_limits(account->cgroup_fd, &limits, err);
    account->cgroup_outdated = r < 0;
    return r;
}

void account_set_budget(struct account *account, const struct budget *budget)
{
    account->cgroup_outdated |= memcmp(&account->budget, budget, sizeof(*budget)) != 0;
    account->budget = *budget;
}

int account_check_sessions(const struct account *tenant, struct error *err)
{
    static const char *const owners[LEVELS] = { "tenant", "caller", "host" };
    const struct account *account = tenant;

    for (size_t level = 0; level < LEVELS; level++, account = account->parent)
        if (account->budget.sessions > 0 && account->sessions >= account->budget.sessions)
            return error_set(err, EAGAIN,
                             "the %s's budget of %lld sessions%s is used up; close one",
                             owners[level], (long long)account->budget.sessions,
                             blame_for_budget(&account->budget, "sessions").text);
    return 0;
}

void account_count_session(struct account *tenant, int change)
{
    for (struct account *account = tenant; account; account = account->parent)
        account->sessions += change;
}

void account_charge(struct account *account, size_t *charged_bytes, size_t bytes)
{
    for (; account; account = account->parent)
        account->buffered_bytes += bytes - *charged_bytes;
    *charged_bytes = bytes;
}

bool account_is_full(const struct account *account)
{
    const struct account *caller = account->parent == host ? account : account->parent;
    bool greedy = account != caller && account->buffered_bytes > TENANT_BYTES_LITTLE;

    return caller->buffered_bytes > (greedy ? CALLER_BYTES_MAX / 2 : CALLER_BYTES_MAX);
}

int account_refuse_full(struct error *err)
{
    return error_set(err, EAGAIN,
                     "your requests, output and unread replies take all that they may of 256 MiB");
}

static int make_cgroup(struct account *account, struct error *err)
{
    if (platform.has_no_cgroup)
        return 0;
    if (account->parent && account->cgroup_fd < 0) { /* the monitor makes the host's */
        int fd = cgroup_make(account->parent->cgroup_fd, account->name, err);
        if (fd < 0)
            return fd;
        account->cgroup_fd = fd;
        account->cgroup_outdated = true;
    }
    return account->cgroup_outdated ? apply_budget(account, err) : 0;
}

int account_use_cgroup(struct account *account, struct error *err)
{
    struct account *chain[LEVELS];
    size_t depth = 0;

    struct account *level = account;
    do {
        level->cgroup_users++;
        chain[depth++] = level;
    } while ((level = level->parent) && depth < LEVELS);
    while (depth > 0) {
        if (make_cgroup(chain[--depth], err) < 0) {
            account_leave_cgroup(account);
            return -err->code;
        }
    }
    return 0;
}

void account_leave_cgroup(struct account *account)
{
    for (; account; account = account->parent) {
        if (--account->cgroup_users > 0 || !account->parent)
            continue; /* the host's stays */
        fd_close(&account->cgroup_fd);
        if (!platform.has_no_cgroup)
            unlinkat(account->parent->cgroup_fd, account->name, AT_REMOVEDIR);
    }
}
