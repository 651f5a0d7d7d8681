#include "daemon/server/admission/account.h"

#include "daemon/monitor/cgroup_root.h"
#include "daemon/server/cgroups/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LEVELS 3
#define CALLER_BYTES_MAX (256 * MIB)
#define TENANT_BYTES_LITTLE (4 * MIB)

static struct account *host;
static int host_parent_fd = -1;

static struct account *account_new(struct account *parent, const char *name)
{
    struct account *account = must_calloc(1, sizeof(*account));

    *account = (struct account){
        .parent = parent, .name = must_strdup(name), .references = 1, .cgroup_fd = -1
    };
    account->budget.weight = 100;
    TAILQ_INIT(&account->children);
    TAILQ_INIT(&account->waiting);
    if (parent) {
        account_ref(parent);
        TAILQ_INSERT_TAIL(&parent->children, account, sibling);
    }
    return account;
}

static struct account *child_named(struct account *parent, const char *name)
{
    struct account *child;

    TAILQ_FOREACH (child, &parent->children, sibling)
        if (str_equal(child->name, name))
            return account_ref(child);
    return account_new(parent, name);
}

struct account *account_host_init(int root_fd)
{
    host_parent_fd = root_fd;
    return host = account_new(NULL, "calls");
}

struct account *account_host(void)
{
    return host;
}

struct account *account_of_caller(uid_t uid)
{
    AUTO_FREE char *name = must_printf("uid-%u", uid);

    return child_named(host, name);
}

struct account *account_of_tenant(struct account *caller, const char *tenant)
{
    AUTO_FREE char *name = must_printf("tenant-%s", tenant);

    return child_named(caller, name);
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
        TAILQ_REMOVE(&parent->children, account, sibling);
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
    int r = cgroup_set_limits(account->cgroup_fd, &limits, err);

    account->cgroup_outdated = r < 0;
    return r;
}

void account_set_budget(struct account *account, const struct budget *budget)
{
    account->cgroup_outdated |= memcmp(&account->budget, budget, sizeof(*budget)) != 0;
    account->budget = *budget;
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

static int parent_fd(const struct account *account)
{
    return account->parent ? account->parent->cgroup_fd : host_parent_fd;
}

static int make_cgroup(struct account *account, struct error *err)
{
    if (account->cgroup_fd >= 0)
        return account->cgroup_outdated ? apply_budget(account, err) : 0;

    AUTO_CLOSE int fd = cgroup_make(parent_fd(account), account->name, err);
    if (fd < 0)
        return fd;
    int r = cgroup_delegate(fd);
    if (r < 0)
        return error_system(err, -r, "enable the controllers in %s", account->name);
    account->cgroup_fd = fd_take(&fd);
    return apply_budget(account, err);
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
    return account->cgroup_fd;
}

void account_leave_cgroup(struct account *account)
{
    for (; account; account = account->parent) {
        if (--account->cgroup_users > 0 || !account->parent)
            continue; /* the host's stays */
        fd_close(&account->cgroup_fd);
        unlinkat(parent_fd(account), account->name, AT_REMOVEDIR);
    }
}
