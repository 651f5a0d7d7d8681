#include "daemon/monitor/uids.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_FOLDER "/run/tooljail"
#define LOCK_FILE LOCK_FOLDER "/uids"

static int lock_fd = -1;
static uid_t first, count, next;
static bool *taken; /* a process is granted the locks that it holds already */

static int set_lock(int command, short type, uid_t byte)
{
    struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };

    return fcntl(lock_fd, command, &lock) < 0 ? -errno : 0;
}

static bool in_range(const struct config *config, int64_t id)
{
    return id >= config->uid_first && id < config->uid_first + config->uid_count;
}

int uids_check_unused(const struct config *config, struct error *err)
{
    AUTO_FCLOSE FILE *users = fopen("/etc/passwd", "re");
    AUTO_FCLOSE FILE *groups = fopen("/etc/group", "re");

    for (const struct passwd *user; users && (user = fgetpwent(users));)
        if (in_range(config, user->pw_uid))
            return error_set(err, EINVAL,
                             "the user %s has an id in the range for calls; configure \"uids\"",
                             user->pw_name);
    for (const struct group *group; groups && (group = fgetgrent(groups));)
        if (in_range(config, group->gr_gid))
            return error_set(err, EINVAL,
                             "the group %s has an id in the range for calls; configure \"uids\"",
                             group->gr_name);
    return 0;
}

int uids_init(const struct config *config, struct error *err)
{
    first = (uid_t)config->uid_first;
    count = (uid_t)config->uid_count;
    taken = must_calloc(count, sizeof(bool));
    taken[0] = true;
    if ((mkdir(LOCK_FOLDER, 0755) < 0 && errno != EEXIST) ||
        (lock_fd = open(LOCK_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)) < 0)
        return error_system(err, errno, "open %s", LOCK_FILE);
    return uids_check_unused(config, err);
}

/* Goes round the range, so that a uid rests as long as possible. */
int uids_take(uid_t *ret_uid, struct error *err)
{
    for (uid_t tried = 0; tried < count; tried++) {
        next = (next + 1) % count;
        int r = taken[next] ? -EAGAIN : set_lock(F_OFD_SETLK, F_WRLCK, first + next);
        if (r == 0) {
            taken[next] = true;
            *ret_uid = first + next;
            return 0;
        }
        if (r != -EAGAIN && r != -EACCES)
            return error_system(err, -r, "lock %s", LOCK_FILE);
    }
    return error_set(err, EAGAIN, "all %u uids for calls are in use", count);
}

void uids_give_back(uid_t uid)
{
    if (uid == 0)
        return;
    set_lock(F_OFD_SETLK, F_UNLCK, uid);
    taken[uid - first] = false;
}

uid_t uids_for_init(void)
{
    return first;
}

bool uids_contain(uid_t uid)
{
    return uid >= first && uid - first < count;
}

int uids_lock_start(bool lock)
{
    return set_lock(F_OFD_SETLKW, lock ? F_WRLCK : F_UNLCK, 0);
}
