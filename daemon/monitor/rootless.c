#include "daemon/monitor/rootless.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static bool has_group(const struct identity *who, gid_t gid)
{
    bool has = who->gid == gid;

    for (size_t i = 0; i < who->group_count; i++)
        has |= who->groups[i] == gid;
    return has;
}

int rootless_check_ids(struct identity *who, struct error *err)
{
    gid_t groups[IDENTITY_GROUPS_MAX + 1] = { getegid() };
    int count = getgroups(IDENTITY_GROUPS_MAX, groups + 1);

    if (who->uid != geteuid())
        return error_set(err, EPERM, "this supervisor is not root, and serves only uid %u",
                         geteuid());
    if (count < 0)
        return error_set(err, EPERM, "the supervisor is in more than %d groups",
                         IDENTITY_GROUPS_MAX);
    for (int i = 0; i <= count; i++)
        if (!has_group(who, groups[i]))
            return error_set(err, EPERM,
                             "this supervisor is not root and cannot leave group %u, which the "
                             "caller is not in; start another",
                             groups[i]);
    who->gid = getegid();
    return 0;
}

/* A mount's number is in one namespace only, and its path depends on the reader's root. Unlike
 * ns/mnt, this file is open also for a process that cannot be traced. */
int rootless_check_view(int proc_fd, struct error *err)
{
    char theirs[256] = "", ours[sizeof(theirs)] = "";

    if (file_read(proc_fd, "mountinfo", theirs, sizeof(theirs)) < 0)
        return error_set(err, EPERM, CALLER_HAS_EXITED);
    if (file_read(AT_FDCWD, "/proc/self/mountinfo", ours, sizeof(ours)) <= 0 ||
        strncmp(theirs, ours, strcspn(ours, "\n") + 1) != 0)
        return error_set(err, EPERM,
                         "this supervisor is not root, and cannot serve a caller in another mount "
                         "namespace or under another root folder; start one there");
    return 0;
}
