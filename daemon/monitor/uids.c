#include "daemon/monitor/uids.h"

#include "daemon/monitor/carry.h"
#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_FOLDER "/run/tooljail"
#define LOCK_FILE LOCK_FOLDER "/uids"
#define SPARE_SERVER_UID 65521     /* below any range for calls */
#define CLAIMED_SERVER_FIRST 60706 /* neither Debian nor systemd hands these out */
#define CLAIMED_SERVER_LAST 61183

static uid_t server_uid = SPARE_SERVER_UID;
static gid_t server_gid = SPARE_SERVER_UID;
static int lock_fd = -1;
static uid_t first, count, next, claimed_init;
static bool *taken; /* a process is granted the locks that it holds already */

static int set_lock(int command, short type, uid_t byte)
{
    struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };

    return fcntl(lock_fd, command, &lock) < 0 ? -errno : 0;
}

int uids_find_server(struct error *err)
{
    AUTO_FCLOSE FILE *users = fopen("/etc/passwd", "re");
    bool spare_is_taken = false;

    if (platform.is_rootless) {
        server_uid = geteuid();
        server_gid = getegid();
        return 0;
    }
    for (const struct passwd *user; users && (user = fgetpwent(users));) {
        if (str_equal(user->pw_name, SERVER_ACCOUNT)) {
            server_uid = user->pw_uid;
            server_gid = user->pw_gid;
            return server_uid == 0 || server_gid == 0
                       ? error_set(err, EINVAL, "the user " SERVER_ACCOUNT " has uid or gid 0")
                       : 0;
        }
        spare_is_taken |= user->pw_uid == SPARE_SERVER_UID;
    }
    if (spare_is_taken)
        return error_set(err, EINVAL,
                         "the server needs a uid of its own; add the user " SERVER_ACCOUNT);
    return 0;
}

uid_t uids_for_server(void)
{
    return server_uid;
}

gid_t uids_group_of(uid_t uid)
{
    return uid == server_uid ? server_gid : uid;
}

bool uids_is_servers(uid_t uid)
{
    return uid == server_uid || uid == SPARE_SERVER_UID ||
           (platform.traits.is_contained && uid >= CLAIMED_SERVER_FIRST &&
            uid <= CLAIMED_SERVER_LAST);
}

int uids_open(struct error *err)
{
    if ((mkdir(LOCK_FOLDER, 0755) < 0 && errno != EEXIST) ||
        (lock_fd = open(LOCK_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)) < 0)
        return error_system(err, errno, "open %s", LOCK_FILE);
    return 0;
}

void uids_set_range(uid_t first_uid, uid_t uid_count)
{
    first = first_uid;
    count = uid_count;
    taken = must_calloc(count, sizeof(bool));
    taken[0] = true;
}

/* Goes round the range, so that a uid rests as long as possible. */
int uids_take(uid_t *ret_uid, struct error *err)
{
    if (platform.is_rootless) {
        *ret_uid = server_uid;
        return 0;
    }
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
    if (platform.is_rootless)
        return;
    set_lock(F_OFD_SETLK, F_UNLCK, uid);
    taken[uid - first] = false;
}

int uids_claim_server(struct error *err)
{
    if (!platform.traits.is_contained)
        return 0;
    for (server_uid = CLAIMED_SERVER_FIRST; server_uid <= CLAIMED_SERVER_LAST; server_uid++) {
        server_gid = server_uid;
        if (set_lock(F_OFD_SETLK, F_WRLCK, server_uid) == 0)
            return 0;
    }
    return error_system(err, errno, "lock a uid for the server in %s", LOCK_FILE);
}

int uids_claim_init(struct error *err)
{
    return platform.traits.is_contained ? uids_take(&claimed_init, err) : 0;
}

uid_t uids_for_init(void)
{
    return claimed_init ? claimed_init : first;
}

bool uids_contain(uid_t uid)
{
    return uid >= first && uid - first < count;
}

int uids_lock_start(bool lock)
{
    return set_lock(F_OFD_SETLKW, lock ? F_WRLCK : F_UNLCK, 0);
}

/* The server's uid stays too, since it owns the cgroups of the kept jails. */
void uids_carry(void)
{
    server_uid = (uid_t)carry_number("server-uid", server_uid);
    server_gid = (gid_t)carry_number("server-gid", server_gid);
    carry_fd("uid-locks", &lock_fd);
    first = (uid_t)carry_number("uid-first", first);
    count = (uid_t)carry_number("uid-count", count);
    next = (uid_t)carry_number("uid-next", next);
    if (carry_is_reading() && count > 0)
        uids_set_range(first, count);
    if (platform.traits.is_contained) {
        claimed_init = (uid_t)carry_number("uid-init", claimed_init);
        uids_mark_taken(claimed_init);
    }
}

void uids_mark_taken(uid_t uid)
{
    if (uids_contain(uid))
        taken[uid - first] = true;
}
