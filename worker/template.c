#include "worker/template.h"

#include "proto/platform.h"
#include "worker/base/jail.h"
#include "worker/base/mounts.h"
#include "worker/ssh_files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Each becomes a mount of its own, which a jail can move under its root in one step. */
static const char *const top_folders[] = { "dev", "etc", "sys" };

static const struct entry {
    const char *path, *link, *text;
    unsigned major, minor;
} entries[] = {
    { .path = "dev/mqueue" },
    { .path = "dev/pts" },
    { .path = "dev/shm" },
    { .path = "etc/ssh" },
    { .path = "sys/fs" },
    { .path = "sys/fs/cgroup" },
    { "dev/null", .major = 1, .minor = 3 },
    { "dev/zero", .major = 1, .minor = 5 },
    { "dev/full", .major = 1, .minor = 7 },
    { "dev/random", .major = 1, .minor = 8 },
    { "dev/urandom", .major = 1, .minor = 9 },
    { "dev/tty", .major = 5, .minor = 0 },
    { "dev/ptmx", .link = "pts/ptmx" },
    { "dev/fd", .link = "/proc/self/fd" },
    { "dev/stdin", .link = "/proc/self/fd/0" },
    { "dev/stdout", .link = "/proc/self/fd/1" },
    { "dev/stderr", .link = "/proc/self/fd/2" },
    { "etc/mtab", .link = "/proc/self/mounts" },
    { "etc/passwd", .link = SCRATCH "/passwd" },
    { "etc/group", .link = SCRATCH "/group" },
    /* git's index records each file's owner, which differs in every call: without this, every
     * `git status` would read the whole tree. A worktree that the jail lacks is not gone. */
    { "etc/gitconfig", .text = "[core]\n\tcheckStat = minimal\n"
                               "[gc]\n\tworktreePruneExpire = never\n"
                               "[user]\n\tname = tooljail\n[advice]\n\timplicitIdentity = false\n"
                               "[include]\n\tpath = " JAIL_GIT_SETTINGS "\n" },
    /* Git's last resort for an address. A user.email would come before $EMAIL. */
    { "etc/mailname", .text = "localhost\n" },
    { "etc/hostname", .text = "tooljail\n" },
    { "etc/hosts", .text = "127.0.0.1 localhost tooljail\n::1 localhost ip6-localhost\n" },
    { "etc/resolv.conf",
      .text = "# A jail has no name server; its proxy resolves granted hosts.\n" },
    { "etc/nsswitch.conf", .text = "passwd: files\ngroup: files\nhosts: files\n" },
    { "etc/ssh/ssh_config", .text = SSH_CONFIG },
    { SSH_CONNECT_PATH, .text = SSH_CONNECT },
};

/* In a user namespace no device can be made. */
static int bind_device(int root, const char *name)
{
    AUTO_FREE char *path = must_printf("/%s", name);
    int r = mounts_make(root, name, false, NULL);
    AUTO_CLOSE int tree = r < 0 ? r : mounts_clone(AT_FDCWD, path, MOUNT_ATTR_NOSUID, -1);

    return tree < 0 ? tree : mounts_attach(tree, root, name);
}

static int make_entry(int root, const struct entry *entry)
{
    if (entry->text)
        return mounts_make_file(root, entry->path, entry->text);
    if (entry->major == 0)
        return mounts_make(root, entry->path, true, entry->link);
    if (platform.is_rootless)
        return bind_device(root, entry->path);
    return mknodat(root, entry->path, S_IFCHR | 0666, makedev(entry->major, entry->minor)) < 0
               ? -errno
               : 0;
}

static int make_own_files(int root, struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(top_folders); i++) {
        const char *name = top_folders[i];
        int r = mounts_make(root, name, true, NULL);
        AUTO_CLOSE int tree = r < 0 ? r : mounts_clone(root, name, 0, -1);
        r = tree < 0 ? tree : mounts_attach(tree, root, name);
        if (r < 0)
            return error_system(err, -r, "make /%s", name);
    }
    for (size_t i = 0; i < ARRAY_LEN(entries); i++) {
        int r = make_entry(root, &entries[i]);
        if (r < 0)
            return error_system(err, -r, "make /%s", entries[i].path);
    }
    return 0;
}

static int show(int root, const char *path)
{
    char target[PATH_MAX] = "";
    struct stat status;

    if (lstat(path, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR || (errno == EACCES && platform.is_rootless)
                   ? 0
                   : -errno;
    if (S_ISLNK(status.st_mode))
        return readlink(path, target, sizeof(target) - 1) < 0
                   ? -errno
                   : mounts_make_path(root, path + 1, false, target);

    int r = mounts_make_path(root, path + 1, S_ISDIR(status.st_mode), NULL);
    AUTO_CLOSE int tree =
        r < 0 ? r
              : mounts_clone(AT_FDCWD, path,
                             MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, -1);
    return tree < 0 ? tree : mounts_attach(tree, root, path + 1);
}

int template_enter(char **paths, struct error *err)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_system(err, errno, "make a mount namespace");

    /* The new root is built on /proc, which nothing below needs. */
    AUTO_CLOSE int root = mounts_new_tmpfs();
    int r = root < 0 ? root : mounts_attach(root, AT_FDCWD, "/proc");
    if (r < 0)
        return error_system(err, -r, "mount a tmpfs");
    if (make_own_files(root, err) < 0)
        return -err->code;
    for (char **path = paths; *path; path++) {
        r = show(root, *path);
        if (r < 0)
            return error_system(err, -r, "add %s to the view", *path);
    }

    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0)
        return error_system(err, errno, "leave the host's root");
    r = mounts_make_read_only("/", true);
    return r < 0 ? error_system(err, -r, "seal the view") : 0;
}

int template_build(char **paths, struct error *err)
{
    AUTO_CLOSE int self = open("/proc/self", O_PATH | O_CLOEXEC);

    umask(0);
    if (unshare(CLONE_NEWNET) < 0)
        return error_system(err, errno, "make namespaces (this needs CAP_SYS_ADMIN)");
    if (template_enter(paths, err) < 0)
        return -err->code;
    AUTO_CLOSE int mounts = openat(self, "ns/mnt", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int network = openat(self, "ns/net", O_RDONLY | O_CLOEXEC);
    if (mounts < 0 || network < 0)
        return error_system(err, errno, "open /proc/self/ns");
    int r =
        message_send(WORKER_CONTROL_FD, MESSAGE_TEMPLATE, NULL, 0, (int[]){ mounts, network }, 2);
    return r < 0 ? error_system(err, -r, "hand the view over") : 0;
}
