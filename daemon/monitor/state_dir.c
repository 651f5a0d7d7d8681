#include "daemon/monitor/state_dir.h"

#include "daemon/monitor/arguments.h"
#include "daemon/monitor/carry.h"
#include "daemon/monitor/uids.h"
#include "lib/base/layout.h"
#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* The server of a monitor that was just killed holds the lock until it has died too. */
#define LOCK_TRIES 100
#define LOCK_PAUSE_USEC (10 * USEC_PER_MSEC)

static int receipts_fd = -1; /* it holds the lock */

/* On a frozen file system, mkdir waits even if the folder is there. */
static bool make_folder(const char *path)
{
    return access(path, F_OK) == 0 || mkdir(path, 0700) == 0 || errno == EEXIST;
}

static int open_folder(const char *name, struct stat *ret_status, struct error *err)
{
    AUTO_FREE char *path = must_printf("%s/%s", platform.state_dir, name);

    if (!make_folder(platform.state_dir) || !make_folder(path))
        return error_system(err, errno, "create %s", path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, ret_status) < 0)
        return error_system(err, errno, "open %s", path);
    if ((ret_status->st_uid != 0 && !uids_is_servers(ret_status->st_uid)) ||
        (ret_status->st_mode & (S_IWGRP | S_IWOTH)))
        return error_set(err, EPERM, "others can write to %s", path);
    return fd_take(&fd);
}

/* Keeps `fd` as the one with the lock, unless it is the folder that has it already. */
static int lock(int *fd, const struct stat *status, int tries, struct error *err)
{
    struct stat held;

    if (fstat(receipts_fd, &held) == 0 && same_file(&held, status))
        return 0;
    while (flock(*fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return error_system(err, errno, "lock the log in %s", platform.state_dir);
        if (--tries == 0)
            return error_set(err, EBUSY, "another supervisor is using %s", platform.state_dir);
        usleep(LOCK_PAUSE_USEC);
    }
    fd_close(&receipts_fd);
    receipts_fd = fd_take(fd);
    return 0;
}

/* Only the log's own files. In a folder that the server could write to, a second name may be a
 * link to anyone's. */
static int hand_file_over(int folder, const char *name, bool only_root_wrote)
{
    AUTO_CLOSE int fd = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    uid_t uid = uids_for_server();
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT ? 0 : -errno;
    if (!S_ISREG(status.st_mode) || status.st_uid == uid ||
        (!uids_is_servers(status.st_uid) && fnmatch("*-*.jsonl", name, 0) != 0 &&
         !str_starts(name, "refusals-")) ||
        (status.st_nlink > 1 && !only_root_wrote))
        return 0;
    return fchownat(fd, "", uid, uids_group_of(uid), AT_EMPTY_PATH) < 0 ? -errno : 0;
}

static int hand_over(int folder, const struct stat *status, struct error *err)
{
    AUTO_CLOSEDIR DIR *list = dir_open_at(folder, ".");
    uid_t uid = uids_for_server();
    int r = list ? 0 : -errno;

    for (const struct dirent *entry; r == 0 && list && (entry = readdir(list));)
        r = hand_file_over(folder, entry->d_name, status->st_uid == 0);
    if (r == 0 && status->st_uid != uid && fchown(folder, uid, uids_group_of(uid)) < 0)
        r = -errno;
    return r < 0 ? error_system(err, -r, "give the log in %s to uid %u", platform.state_dir, uid)
                 : 0;
}

int state_dir_open_folder(bool index, struct error *err)
{
    struct stat status = { 0 };
    AUTO_CLOSE int fd = open_folder(index ? "index" : "receipts", &status, err);

    if (fd < 0 || (!index && lock(&fd, &status, receipts_fd < 0 ? LOCK_TRIES : 1, err) < 0))
        return -err->code;
    int folder = index ? fd : receipts_fd;
    if (hand_over(folder, &status, err) < 0)
        return -err->code;
    int copy = fcntl(folder, F_DUPFD_CLOEXEC, 0);
    return copy < 0 ? error_system(err, errno, "open the log in %s", platform.state_dir) : copy;
}

/* A rule holds for one folder, not for its name. Outside a unit, which could not make it anew, the
 * state folder may be removed under a running server, so the rule is for the folder above. That
 * would give a rootless server its user's other files. */
int state_dir_open_area(struct error *err)
{
    AUTO_FREE char *path = must_printf(
        "%s/%s", platform.state_dir, platform.traits.has_unit || platform.is_rootless ? "." : "..");

    AUTO_FREE char *stages = must_printf("%s/" STAGES_FOLDER, platform.state_dir);

    platform.has_stages = access(stages, F_OK) == 0;
    make_folder(platform.state_dir);
    int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? error_system(err, errno, "open %s", path) : fd;
}

/* A supervisor on another socket must not take the service's log. */
static char *choose_path(const char *named, const char *socket)
{
    const char *usual = platform.default_state_dir;

    if (named || str_equal(socket, DEFAULT_SOCKET))
        return must_strdup(named ? named : usual);

    char *path = must_printf("%s/socket%s", usual, platform.socket_path);
    for (char *slash = path + strlen(usual) + 1; (slash = strchr(slash, '/'));)
        *slash = '%';
    make_folder(usual);
    return path;
}

/* A user's is made at once, where that is possible. Else a jail that has the home could make it,
 * with stages of its own choice. */
int state_dir_find_default(struct error *err)
{
    AUTO_FREE char *path = layout_state_dir();
    AUTO_FREE char *at_home = layout_home_state_dir();
    struct stat status;

    for (char *end = path; platform.is_rootless && (end = strchr(end + 1, '/')); *end = '/') {
        *end = '\0';
        make_folder(path);
    }
    if (platform.is_rootless && make_folder(path) && lstat(path, &status) == 0 &&
        status.st_uid != geteuid())
        return error_set(err, EPERM, "%s is not your own; set XDG_STATE_HOME", path);
    if (arguments_copy_path(platform.home_state_dir, at_home, err) < 0)
        return -err->code;
    return arguments_copy_path(platform.default_state_dir, path, err);
}

int state_dir_init(const char *named, const char *socket, struct error *err)
{
    AUTO_FREE char *path = choose_path(named, socket);

    if (arguments_copy_path(platform.state_dir, path, err) < 0)
        return -err->code;
    AUTO_CLOSE int fd = state_dir_open_folder(false, err);
    return MIN(fd, 0);
}

void state_dir_carry(void)
{
    carry_fd("log-lock", &receipts_fd);
}
