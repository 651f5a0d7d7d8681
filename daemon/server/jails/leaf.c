#include "daemon/server/jails/leaf.h"

#include "daemon/monitor/cgroup_root.h"
#include "daemon/server/base/loop.h"
#include "daemon/server/cgroups/cgroup.h"
#include "daemon/server/cgroups/dying.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static int set_limits(const struct leaf *leaf, const struct limits *limits, struct error *err)
{
    if (cgroup_set_limits(leaf->fd, limits, err) < 0)
        return -err->code;
    if (!controllers.memory)
        return 0;
    int r = file_write(leaf->fd, "memory.swap.max", "0");
    if (r == 0 || r == -ENOENT) /* a kernel without swap */
        r = file_write(leaf->fd, "memory.oom.group", "1");
    return r < 0 ? error_system(err, -r, "limit swap and group the call for the OOM killer") : 0;
}

int leaf_new(struct account *tenant, const char *kind, const struct limits *limits,
             struct leaf **ret_leaf, struct error *err)
{
    static uint64_t serial;
    int parent = account_use_cgroup(tenant, err);

    if (parent < 0)
        return parent;
    struct leaf *leaf = must_calloc(1, sizeof(*leaf));
    leaf->tenant = account_ref(tenant);
    snprintf(leaf->name, sizeof(leaf->name), "%s-%" PRIu64, kind, ++serial);
    leaf->fd = cgroup_make(parent, leaf->name, err);
    if (leaf->fd < 0 || set_limits(leaf, limits, err) < 0) {
        leaf_free(leaf);
        return -err->code;
    }
    *ret_leaf = leaf;
    return 0;
}

void leaf_kill(const struct leaf *leaf)
{
    file_write(leaf->fd, "cgroup.kill", "1");
}

static void try_removal(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    static const struct timeval soon = { .tv_usec = 20000 };
    struct leaf *leaf = data;
    int r = unlinkat(leaf->tenant->cgroup_fd, leaf->name, AT_REMOVEDIR);

    /* A reaped task still counts until the scheduler has switched away from it. */
    if (r < 0 && errno == EBUSY && !supervisor.stopping &&
        event_base_once(supervisor.base, -1, EV_TIMEOUT, try_removal, leaf, &soon) == 0)
        return;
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
