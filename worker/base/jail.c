#include "worker/base/jail.h"

#include "proto/platform.h"

#include <errno.h>
#include <linux/sched.h>
#include <sys/syscall.h>
#include <unistd.h>

struct credentials jail_credentials(const struct jail *jail)
{
    return (struct credentials){ .real_uid = jail->uid,
                                 .uid = jail->uid,
                                 .gid = jail->gid,
                                 .groups = jail->spec.caller.groups,
                                 .group_count = jail->spec.caller.group_count };
}

struct credentials caller_credentials(const struct jail *jail)
{
    const struct identity *caller = &jail->spec.caller;

    return (struct credentials){
        .real_uid = caller->uid,
        .uid = caller->uid,
        .gid = caller->gid,
        .groups = caller->groups,
        .group_count = caller->group_count,
        .capabilities = caller->acts_as_owner ? CAPABILITY(CAP_DAC_READ_SEARCH) : 0,
    };
}

bool jail_owns_scratch(const struct jail *jail)
{
    return platform.is_rootless || jail->uid == 0;
}

struct stamps_view jail_stamps_view(const struct jail *jail, int root_fd)
{
    const struct mount_plan *plan = &jail->plan;

    return (struct stamps_view){ root_fd, true,
                                 plan->moved_from ? plan->moved_from : plan->workspace,
                                 plan->workspace };
}

pid_t fork_into(int cgroup_fd, uint64_t flags, int exit_signal)
{
    struct clone_args args = { .flags = flags | (cgroup_fd < 0 ? 0 : CLONE_INTO_CGROUP),
                               .exit_signal = (uint64_t)exit_signal,
                               .cgroup = (uint64_t)MAX(cgroup_fd, 0) };

    return (pid_t)syscall(SYS_clone3, &args, sizeof(args));
}

int close_all_but(const int *kept, size_t count)
{
    for (unsigned first = 3; first != 0;) {
        unsigned next = ~0U;
        for (size_t i = 0; i < count; i++)
            if ((unsigned)kept[i] >= first)
                next = MIN(next, (unsigned)kept[i]);
        if (next > first && close_range(first, next - 1, 0) < 0)
            return -errno;
        first = next + 1;
    }
    return 0;
}
