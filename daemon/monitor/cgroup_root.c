#include "daemon/monitor/cgroup_root.h"

#include "daemon/monitor/carry.h"
#include "daemon/monitor/log.h"
#include "daemon/monitor/scope.h"
#include "daemon/monitor/uids.h"
#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define PREFIX "tooljail-"
#define EMPTY_MSEC 5000
#define DEPTH_MAX 8

static const char *const mounts[] = { "/sys/fs/cgroup", "/sys/fs/cgroup/unified" };
static int own_fd = -1, root_fd = -1, calls_fd = -1;
static int root_number;
static char root_name[32];
static bool moved, enabled_in_own;

static int open_folder(int dir_fd, const char *name)
{
    return openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int open_own(struct error *err)
{
    char text[8 * KIB] = "\n";
    struct statfs system;

    file_read(AT_FDCWD, "/proc/self/cgroup", text + 1, sizeof(text) - 1);
    const char *own = strstr(text, "\n0::");
    for (size_t i = 0; own && i < ARRAY_LEN(mounts); i++) {
        if (statfs(mounts[i], &system) < 0 || system.f_type != CGROUP2_SUPER_MAGIC)
            continue;
        AUTO_FREE char *path =
            must_printf("%s%.*s", mounts[i], (int)strcspn(own + 4, "\n"), own + 4);
        own_fd = open_folder(AT_FDCWD, path);
        return own_fd < 0 ? error_system(err, errno, "open the cgroup %s", path) : 0;
    }
    return error_set(err, ENOENT,
                     "no cgroup v2 tree is mounted at /sys/fs/cgroup or /sys/fs/cgroup/unified");
}

/* Kills and removes one leaf at a time. Blocks, so it is for start and stop only. */
// NOLINTNEXTLINE(misc-no-recursion): at most DEPTH_MAX deep
static void remove_tree(int parent_fd, const char *name)
{
    AUTO_CLOSE int fd = open_folder(parent_fd, name);
    AUTO_CLOSEDIR DIR *folder = fd < 0 ? NULL : fdopendir(fd_take(&fd));
    char text[128];

    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_type == DT_DIR && !str_equal(entry->d_name, ".") &&
            !str_equal(entry->d_name, ".."))
            remove_tree(dirfd(folder), entry->d_name);

    AUTO_CLOSE int events = openat(dirfd(folder), "cgroup.events", O_RDONLY | O_CLOEXEC);
    struct pollfd change = { .fd = events, .events = POLLPRI };
    ssize_t n;
    while ((n = pread(events, text, sizeof(text), 0)) > 0 &&
           memmem(text, (size_t)n, "populated 1", 11))
        if (file_write(dirfd(folder), "cgroup.kill", "1") < 0 || poll(&change, 1, EMPTY_MSEC) <= 0)
            break;
    if (unlinkat(parent_fd, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        log_line(LOG_WARNING, "cannot remove the cgroup %s: %m", name);
}

static void sweep(void)
{
    AUTO_CLOSE int fd = open_folder(own_fd, ".");
    AUTO_CLOSEDIR DIR *folder = fd < 0 ? NULL : fdopendir(fd_take(&fd));

    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *name = entry->d_name, *number = name + strlen(PREFIX);
        if (!str_starts(name, PREFIX) || !number[0] || number[strspn(number, "0123456789")])
            continue;
        AUTO_CLOSE int other = open_folder(own_fd, name);
        if (other >= 0 && flock(other, LOCK_EX | LOCK_NB) == 0)
            remove_tree(own_fd, name);
    }
}

static void name_root(int number)
{
    root_number = number;
    snprintf(root_name, sizeof(root_name), PREFIX "%d", number);
}

/* Any user could hold a lock on the folder, so root takes another. */
static int lock_start(bool lock)
{
    if (!platform.is_rootless)
        return uids_lock_start(lock);
    return flock(own_fd, lock ? LOCK_EX : LOCK_UN) < 0 ? -errno : 0;
}

static int make_root(struct error *err)
{
    int r = lock_start(true);

    if (r < 0)
        return error_system(err, -r, "wait for other supervisors");
    sweep();
    /* A supervisor in another pid namespace may have the same pid. */
    for (int number = getpid(); r == 0 || r == -EEXIST; number++) {
        name_root(number);
        r = mkdirat(own_fd, root_name, 0700) < 0 ? -errno : 1;
    }
    if (r > 0 &&
        ((root_fd = open_folder(own_fd, root_name)) < 0 || flock(root_fd, LOCK_EX | LOCK_NB) < 0))
        r = -errno;
    lock_start(false);
    return r < 0 ? error_system(err, -r, "make a cgroup (is the v2 tree writable?)") : 0;
}

static bool read_controllers(int dir_fd)
{
    char text[256];

    platform.controllers = 0;
    file_read(dir_fd, "cgroup.controllers", text, sizeof(text));
    for (char *rest = text, *word; (word = strtok_r(rest, " \n", &rest));)
        for (size_t i = 0; i < CONTROLLER_COUNT; i++)
            if (str_equal(word, controller_names[i]))
                platform.controllers |= 1U << i;
    return platform.controllers != 0;
}

void cgroup_root_peek(void)
{
    for (size_t i = 0; i < ARRAY_LEN(mounts); i++) {
        AUTO_CLOSE int fd = open_folder(AT_FDCWD, mounts[i]);
        if (read_controllers(fd))
            return;
    }
}

/* A cgroup other than the root cannot both hold processes and hand controllers down, so the
 * supervisor steps into a leaf. If others share its cgroup, the controllers stay out of reach. */
static int claim_controllers(struct error *err)
{
    char others[16];

    if (!read_controllers(own_fd))
        return 0;
    int r = mkdirat(root_fd, "supervisor", 0755) < 0
                ? -errno
                : file_write(root_fd, "supervisor/cgroup.procs", "0");
    if (r < 0)
        return error_system(err, -r, "move into a cgroup of its own");
    moved = true;

    bool own_is_root = faccessat(own_fd, "cgroup.type", F_OK, 0) < 0;
    if (own_is_root || file_read(own_fd, "cgroup.procs", others, sizeof(others)) == 0)
        enabled_in_own = platform_switch_controllers(own_fd, true) == 0 && !own_is_root;
    read_controllers(root_fd);
    r = platform_switch_controllers(root_fd, true);
    if (r == 0 && platform_has("cpu")) /* busy calls must not starve their supervisor */
        r = file_write(root_fd, "supervisor/cpu.weight", "1000");
    return r < 0 ? error_system(err, -r, "enable the cgroup controllers") : 0;
}

/* The owner of a cgroup can make others below it, and move processes only among those. */
static int delegate_calls(struct error *err)
{
    uid_t uid = uids_for_server();

    if (file_write(root_fd, "cgroup.max.depth", "%d", DEPTH_MAX) < 0 ||
        mkdirat(root_fd, "calls", 0755) < 0 || (calls_fd = open_folder(root_fd, "calls")) < 0)
        return error_system(err, errno, "make the cgroup of all calls");
    AUTO_CLOSEDIR DIR *files = fdopendir(open_folder(calls_fd, "."));
    int r = files ? 0 : -1;
    for (const struct dirent *entry; r == 0 && (entry = readdir(files));)
        if (!str_equal(entry->d_name, ".."))
            r = fchownat(calls_fd, entry->d_name, uid, uids_group_of(uid), 0);
    return r < 0 ? error_system(err, errno, "give the cgroup of all calls to uid %u", uid) : 0;
}

/* To fork into a cgroup takes the right to move processes in the one above both. */
static bool own_is_delegated(void)
{
    return faccessat(own_fd, ".", W_OK, AT_EACCESS) == 0 &&
           faccessat(own_fd, "cgroup.procs", W_OK, AT_EACCESS) == 0;
}

int cgroup_root_open(struct error *err)
{
    if (!platform.traits.has_unit && sd_booted() > 0 && scope_enter(err) < 0) {
        if (!platform.is_rootless)
            return -err->code;
        log_line(LOG_NOTICE, "%s", err->message);
    }
    int r = open_own(err);
    platform.has_no_cgroup = platform.is_rootless && (r < 0 || !own_is_delegated());
    if (platform.has_no_cgroup)
        return 0;
    if (r < 0 || make_root(err) < 0 || claim_controllers(err) < 0)
        return -err->code;
    return delegate_calls(err);
}

int cgroup_root_calls_fd(void)
{
    return calls_fd;
}

int cgroup_root_open_leaf(uid_t uid, const char *path, int *ret_fd, struct error *err)
{
    *ret_fd = -1;
    if (platform.has_no_cgroup)
        return 0;

    struct open_how how = { .flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV };
    AUTO_FREE char *name = must_printf("uid-%u", uid);
    AUTO_CLOSE int callers = open_folder(calls_fd, name);

    if (callers < 0 || (*ret_fd = (int)syscall(SYS_openat2, callers, path, &how, sizeof(how))) < 0)
        return error_system(err, errno, "open the call's cgroup");
    return 0;
}

void cgroup_root_close(void)
{
    if (root_fd < 0)
        return;
    remove_tree(root_fd, "calls");
    if (moved && sd_booted() > 0)
        return; /* systemd removes the rest with the unit */
    if (enabled_in_own && platform_switch_controllers(root_fd, false) == 0)
        platform_switch_controllers(own_fd, false);
    if (!moved || file_write(own_fd, "cgroup.procs", "0") == 0)
        remove_tree(own_fd, root_name);
}

void cgroup_root_carry(void)
{
    name_root((int)carry_number("cgroup-number", (uint64_t)root_number));
    moved = carry_number("cgroup-moved", moved);
    enabled_in_own = carry_number("cgroup-enabled-in-own", enabled_in_own);
    platform.controllers = (uint32_t)carry_number("cgroup-controllers", platform.controllers);
    carry_fd("cgroup-own", &own_fd);
    carry_fd("cgroup-calls", &calls_fd);
    carry_fd("cgroup-root", &root_fd);
    platform.has_no_cgroup = platform.is_rootless && root_fd < 0;
}
