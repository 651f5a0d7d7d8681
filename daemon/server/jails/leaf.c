#include "daemon/server/jails/leaf.h"

#include "daemon/server/base/log.h"
#include "daemon/server/base/loop.h"
#include "daemon/server/base/monitor.h"
#include "daemon/server/cgroups/cgroup.h"
#include "daemon/server/cgroups/dying.h"
#include "proto/job.h"
#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The pause doubles with each try, so they take about five minutes. */
#define REMOVAL_TRIES 14
#define FIRST_PAUSE_USEC (20 * USEC_PER_MSEC)

static int set_limits(const struct leaf *leaf, const struct limits *limits, struct error *err)
{
    if (cgroup_set_limits(leaf->fd, limits, err) < 0)
        return -err->code;
    int r = cgroup_write(leaf->fd, "memory.swap.max", "0");
    if (r == 0 || r == -ENOENT) /* a kernel without swap */
        r = cgroup_write(leaf->fd, "memory.oom.group", "1");
    return r < 0 ? error_system(err, -r, "limit swap and group the call for the OOM killer") : 0;
}

/* It has no folder yet, but keeps its tenant's. */
static struct leaf *leaf_named(struct account *tenant, const char *name, struct error *err)
{
    if (account_use_cgroup(tenant, err) < 0)
        return NULL;
    struct leaf *leaf = must_calloc(1, sizeof(*leaf));
    *leaf = (struct leaf){ .fd = -1, .control_fd = -1, .tenant = account_ref(tenant) };
    snprintf(leaf->name, sizeof(leaf->name), "%s", name);
    return leaf;
}

static int make(struct account *tenant, const char *name, const struct limits *limits,
                struct leaf **ret_leaf, struct error *err)
{
    struct leaf *leaf = leaf_named(tenant, name, err);

    if (!leaf)
        return -err->code;
    if (!platform.has_no_cgroup && ((leaf->fd = cgroup_make(tenant->cgroup_fd, name, err)) < 0 ||
                                    set_limits(leaf, limits, err) < 0)) {
        leaf_free(leaf);
        return -err->code;
    }
    *ret_leaf = leaf;
    return 0;
}

int leaf_new(struct account *tenant, const char *kind, uint64_t number, const struct limits *limits,
             struct leaf **ret_leaf, struct error *err)
{
    AUTO_FREE char *name = must_printf("%s-%" PRIu64, kind, number);

    return make(tenant, name, limits, ret_leaf, err);
}

int leaf_new_beside(const struct leaf *other, const char *suffix, const struct limits *limits,
                    struct leaf **ret_leaf, struct error *err)
{
    AUTO_FREE char *name = must_printf("%s%s", other->name, suffix);

    return make(other->tenant, name, limits, ret_leaf, err);
}

struct leaf *leaf_adopt_beside(const struct leaf *other, const char *suffix, struct error *err)
{
    AUTO_FREE char *name = must_printf("%s%s", other->name, suffix);

    return leaf_named(other->tenant, name, err);
}

int leaf_prepare_session(const struct leaf *leaf, struct error *err)
{
    if (platform.has_no_cgroup)
        return 0;

    int r = cgroup_write(leaf->fd, "memory.oom.group", "0");
    AUTO_CLOSE int resident = r < 0
                                  ? error_system(err, -r, "ungroup the session for the OOM killer")
                                  : cgroup_make(leaf->fd, RESIDENT_CGROUP, err);

    return MIN(resident, 0);
}

static int make_job_cgroup(struct leaf *session, struct leaf *leaf, struct error *err)
{
    leaf->fd = cgroup_make(session->fd, strchr(leaf->name, '/') + 1, err);
    if (leaf->fd < 0)
        return -err->code;
    int r = session->has_controllers ? 0 : platform_switch_controllers(session->fd, true);
    session->has_controllers = r == 0;
    if (r == 0)
        r = cgroup_write(leaf->fd, "memory.oom.group", "1");
    return r < 0 ? error_system(err, -r, "set the job's cgroup up") : 0;
}

int leaf_new_job(struct leaf *session, uint64_t number, struct leaf **ret_leaf, struct error *err)
{
    AUTO_FREE char *name = must_printf("%s/" JOB_CGROUP, session->name, number);
    struct leaf *leaf = leaf_named(session->tenant, name, err);

    if (!leaf)
        return -err->code;
    if (!platform.has_no_cgroup && make_job_cgroup(session, leaf, err) < 0) {
        leaf_free(leaf);
        return -err->code;
    }
    *ret_leaf = leaf;
    return 0;
}

int leaf_narrow(const struct leaf *leaf, const struct limits *own, const struct limits *of_session,
                struct error *err)
{
    return cgroup_limits_equal(own, of_session) ? 0 : cgroup_set_limits(leaf->fd, own, err);
}

struct leaf *leaf_adopt(struct account *tenant, const char *kind, uint64_t number,
                        struct error *err)
{
    AUTO_FREE char *name = must_printf("%s-%" PRIu64, kind, number);

    return leaf_named(tenant, name, err);
}

int leaf_open(struct leaf *leaf, struct error *err)
{
    if (platform.has_no_cgroup)
        return 0;
    leaf->fd = openat(leaf->tenant->cgroup_fd, leaf->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (leaf->fd < 0 && errno != ENOENT) /* that of an ended jail may have been removed */
        return error_system(err, errno, "open the cgroup %s", leaf->name);
    return 0;
}

void leaf_print_path(const struct leaf *leaf, char *path, size_t size)
{
    snprintf(path, size, "%s/%s", leaf->tenant->name, leaf->name);
}

static void list_cgroups(int parent_fd, const char *path, struct strv *names)
{
    AUTO_CLOSEDIR DIR *folder = dir_open_at(parent_fd, path);

    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (entry->d_type == DT_DIR && entry->d_name[0] != '.')
            strv_add(names, entry->d_name);
}

/* With what a session has left below it. */
static int remove_cgroup(int parent_fd, const char *name)
{
    AUTO_STRV struct strv children = { 0 };

    if (unlinkat(parent_fd, name, AT_REMOVEDIR) == 0)
        return 0;
    if (errno != EBUSY)
        return -1;
    list_cgroups(parent_fd, name, &children);
    STRV_FOREACH (child, &children) {
        AUTO_FREE char *path = must_printf("%s/%s", name, *child);
        unlinkat(parent_fd, path, AT_REMOVEDIR);
    }
    return unlinkat(parent_fd, name, AT_REMOVEDIR);
}

static void try_removal(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct leaf *leaf = data;
    uint64_t usec = FIRST_PAUSE_USEC << leaf->removal_tries++;
    struct timeval pause = { (time_t)(usec / USEC_PER_SEC), (suseconds_t)(usec % USEC_PER_SEC) };
    int r = platform.has_no_cgroup ? 0 : remove_cgroup(leaf->tenant->cgroup_fd, leaf->name);

    /* A reaped task still counts until the scheduler has switched away from it. */
    if (r < 0 && errno == EBUSY) {
        if (leaf->removal_tries <= REMOVAL_TRIES &&
            event_base_once(loop_base, -1, EV_TIMEOUT, try_removal, leaf, &pause) == 0)
            return;
        log_line(LOG_WARNING, "the cgroup %s is still in use, and stays until the supervisor stops",
                 leaf->name);
    }
    account_leave_cgroup(leaf->tenant);
    dying_note_removal(account_host()->cgroup_fd);
    account_unref(leaf->tenant);
    free(leaf);
}

void leaf_free(struct leaf *leaf)
{
    if (!leaf)
        return;
    fd_close(&leaf->fd);
    try_removal(-1, 0, leaf);
}

static uint64_t number_in(const char *name)
{
    return strtoull(name + strcspn(name, "0123456789"), NULL, 10);
}

void leaf_sweep_jobs(const struct leaf *session, bool (*is_known)(void *, uint64_t), void *data)
{
    AUTO_STRV struct strv names = { 0 };
    struct error err;

    list_cgroups(session->fd, ".", &names);
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *path = must_printf("%s/%s", session->name, *name);
        if (strcmp(*name, RESIDENT_CGROUP) != 0 && !is_known(data, number_in(*name)))
            leaf_free(leaf_named(session->tenant, path, &err));
    }
}

static void sweep_tenant(struct account *tenant)
{
    AUTO_STRV struct strv names = { 0 };
    struct error err;

    if (account_use_cgroup(tenant, &err) < 0)
        return;
    list_cgroups(tenant->cgroup_fd, ".", &names);
    STRV_FOREACH (name, &names)
        if (!child_is_watched(number_in(*name)))
            leaf_free(leaf_named(tenant, *name, &err));
    account_leave_cgroup(tenant);
}

void leaves_sweep(void)
{
    int calls_fd = account_host()->cgroup_fd;
    AUTO_STRV struct strv callers = { 0 };

    list_cgroups(calls_fd, ".", &callers);
    STRV_FOREACH (caller_name, &callers) {
        struct account *caller = account_named(account_host(), *caller_name);
        AUTO_STRV struct strv tenants = { 0 };
        list_cgroups(calls_fd, *caller_name, &tenants);
        STRV_FOREACH (name, &tenants) {
            struct account *tenant = account_named(caller, *name);
            sweep_tenant(tenant);
            account_unref(tenant);
        }
        if (tenants.count == 0)
            unlinkat(calls_fd, *caller_name, AT_REMOVEDIR);
        account_unref(caller);
    }
}
