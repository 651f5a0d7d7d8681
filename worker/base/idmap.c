#include "worker/base/idmap.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>

__attribute__((no_sanitize_address)) static int end_at_once(void *data UNUSED)
{
    return 0;
}

static int write_map(int process_fd, const char *name, uint32_t id, uint32_t own, bool is_alone)
{
    uint32_t low = MIN(id, own), high = MAX(id, own);
    const uint32_t others[][2] = { { 0, low }, { low + 1, high }, { high + 1, UINT32_MAX } };
    char text[192];
    int length = snprintf(text, sizeof(text), "%u %u 1\n", id, own);

    for (size_t i = 0; i < ARRAY_LEN(others) && !is_alone; i++)
        if (others[i][0] < others[i][1])
            length += snprintf(text + length, sizeof(text) - (size_t)length, "%u %u %u\n",
                               others[i][0], others[i][0], others[i][1] - others[i][0]);
    return file_write(process_fd, name, "%s", text);
}

int idmap_open(int proc_fd, struct idmap map, struct error *err)
{
    static char stack[16 * KIB] __attribute__((aligned(16)));

    /* The child's namespace can be reached until the child is reaped. */
    pid_t child = clone(end_at_once, stack + sizeof(stack),
                        CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, NULL);
    if (child < 0)
        return error_system(err, errno, "make a user namespace (see user.max_user_namespaces)");

    AUTO_FREE char *name = must_printf("%d", child);
    AUTO_CLOSE int process = openat(proc_fd, name, O_PATH | O_CLOEXEC);
    int r =
        process < 0 ? -errno : write_map(process, "uid_map", map.uid, map.shown_uid, map.is_alone);
    if (r == 0)
        r = write_map(process, "gid_map", map.gid, map.shown_gid, false);
    if (r == 0 && (r = openat(process, "ns/user", O_RDONLY | O_CLOEXEC)) < 0)
        r = -errno;
    waitpid(child, NULL, 0);
    return r < 0 ? error_system(err, -r, "map uid %u to the call's", map.uid) : r;
}
