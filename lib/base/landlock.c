#include "lib/base/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CREATE_RULESET_VERSION 1
#define RULE_PATH_BENEATH 1
#define SCOPES 3 /* ABI 6: abstract Unix sockets and signals */
#define FILE_RIGHTS                                                                                \
    (LANDLOCK_EXECUTE | LANDLOCK_WRITE_FILE | LANDLOCK_READ_FILE | LANDLOCK_TRUNCATE |             \
     LANDLOCK_IOCTL_DEV)

struct ruleset_attr {
    uint64_t handled_fs, handled_net, scoped;
};

struct path_beneath_attr {
    uint64_t allowed;
    int32_t parent_fd;
} __attribute__((packed));

int landlock_abi(void)
{
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, CREATE_RULESET_VERSION);

    return abi < 0 ? -errno : (int)abi;
}

int landlock_init(struct landlock *landlock, struct error *err)
{
    int abi = landlock_abi();

    if (abi < 0)
        return error_system(err, -abi, "Landlock is not enabled in this kernel");
    if (abi < 2)
        return error_set(err, ENOSYS, "Landlock ABI %d is too old: Linux 5.19 has ABI 2", abi);

    struct ruleset_attr attr = {
        .handled_fs = (LANDLOCK_TRUNCATE - 1) | (abi >= 3 ? LANDLOCK_TRUNCATE : 0) |
                      (abi >= 5 ? LANDLOCK_IOCTL_DEV : 0) | (abi >= 9 ? LANDLOCK_RESOLVE_UNIX : 0),
        .scoped = abi >= 6 ? SCOPES : 0,
    };
    int fd = (int)syscall(SYS_landlock_create_ruleset, &attr, sizeof(attr), 0);
    if (fd < 0)
        return error_system(err, errno, "create a Landlock ruleset");
    *landlock = (struct landlock){ .fd = fd, .abi = abi, .handled = attr.handled_fs };
    return 0;
}

int landlock_allow_fd(struct landlock *landlock, int fd, uint64_t rights)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -errno;
    struct path_beneath_attr attr = {
        .allowed = rights & landlock->handled & (S_ISDIR(status.st_mode) ? ~0U : FILE_RIGHTS),
        .parent_fd = fd,
    };
    if (attr.allowed == 0)
        return 0; /* this kernel denies none of them */
    return syscall(SYS_landlock_add_rule, landlock->fd, RULE_PATH_BENEATH, &attr, 0) < 0 ? -errno
                                                                                         : 0;
}

int landlock_allow(struct landlock *landlock, const char *path, uint64_t rights)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);

    return fd < 0 ? -errno : landlock_allow_fd(landlock, fd, rights);
}

int landlock_enforce(struct landlock *landlock, struct error *err)
{
    AUTO_CLOSE int fd = fd_take(&landlock->fd);

    if (syscall(SYS_landlock_restrict_self, fd, 0) < 0)
        return error_system(err, errno, "enforce the Landlock ruleset");
    return 0;
}
