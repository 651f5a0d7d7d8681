#include "helper/survey/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define READ_TRIES 4
#define LEASE_TRIES 250

static int fault, lease_tries; /* of one survey */

bool files_is_fault(int r)
{
    return r == -EIO || r == -ENOMEM || r == -EMFILE || r == -ENFILE;
}

int files_check(int r)
{
    if (files_is_fault(r))
        fault = r;
    return r;
}

int files_take_fault(void)
{
    int r = fault;

    fault = lease_tries = 0;
    return r;
}

int stat_name(const char *path, struct stat *ret_status)
{
    return lstat(path, ret_status) < 0 ? files_check(-errno) : 0;
}

int open_exact(const char *path, int flags)
{
    struct open_how how = { .flags = (unsigned)flags | O_NOFOLLOW | O_CLOEXEC,
                            .resolve = RESOLVE_NO_SYMLINKS };
    int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));

    return fd < 0 ? files_check(-errno) : fd;
}

DIR *open_folder(const char *path)
{
    AUTO_CLOSE int fd = open_exact(path, O_RDONLY | O_DIRECTORY);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);

    if (folder)
        fd_take(&fd);
    else
        errno = fd < 0 ? -fd : -files_check(-errno);
    return folder;
}

const struct dirent *next_name(DIR *folder)
{
    const struct dirent *entry;

    do {
        errno = 0;
        entry = folder ? readdir(folder) : NULL;
    } while (entry && (str_equal(entry->d_name, ".") || str_equal(entry->d_name, "..")));
    files_check(-errno);
    return entry;
}

int stat_exact(const char *path, struct stat *ret_status)
{
    AUTO_CLOSE int fd = open_exact(path, O_PATH);

    return fd < 0 ? fd : fstat(fd, ret_status) < 0 ? files_check(-errno) : 0;
}

/* It may be written meanwhile. */
char *read_open_file(int fd, size_t most, size_t *ret_size)
{
    struct stat status;

    for (int tries = 0; fd >= 0 && tries < READ_TRIES; tries++) {
        if ((fstat(fd, &status) < 0 && files_check(-errno)) || !S_ISREG(status.st_mode) ||
            (uint64_t)status.st_size > most)
            return NULL;
        char *text = must_calloc((size_t)status.st_size + 2, 1);
        ssize_t size = pread(fd, text, (size_t)status.st_size + 1, 0);
        if (size == status.st_size && ret_size)
            *ret_size = (size_t)size;
        if (size == status.st_size)
            return text;
        files_check(size < 0 ? -errno : 0);
        free(text);
    }
    return NULL;
}

/* Opening a device or a FIFO could have an effect. */
char *read_exact(const char *path, size_t most, size_t *ret_size)
{
    struct stat status;

    if (stat_name(path, &status) < 0 || !S_ISREG(status.st_mode))
        return NULL;
    int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY;
    AUTO_CLOSE int fd = -1;
    while ((fd = open_exact(path, flags)) == -EWOULDBLOCK && lease_tries++ < LEASE_TRIES)
        usleep(USEC_PER_MSEC); /* another jail is saving it */
    files_check(fd == -EWOULDBLOCK ? -EIO : 0);
    return read_open_file(fd, most, ret_size);
}

bool is_read_only_mount(int fd)
{
    struct statvfs mount;

    return fd >= 0 && fstatvfs(fd, &mount) == 0 && (mount.f_flag & ST_RDONLY);
}

static char *replace_folder(const char *path, const char *from, const char *to)
{
    return from && to && path_within(path, from) ? must_printf("%s%s", to, path + strlen(from))
                                                 : must_strdup(path);
}

char *path_in_view(const struct mount_plan *plan, const char *path)
{
    return replace_folder(path, plan->moved_from, plan->workspace);
}

char *path_outside(const struct mount_plan *plan, const char *path)
{
    return replace_folder(path, plan->workspace, plan->moved_from);
}

char *resolve_pointer(const struct mount_plan *plan, const char *folder, const char *value)
{
    const char *rest = value;

    while (str_starts(rest, "../"))
        rest += strlen("../");
    AUTO_FREE char *framed = must_printf("/%s/", str_equal(rest, "..") ? "" : rest);
    if (!value[0] || strstr(framed, "/../") || strpbrk(value, "\r\n"))
        return NULL;

    AUTO_FREE char *on_host = path_outside(plan, folder);
    AUTO_FREE char *path = path_resolve(on_host, value);
    return path_in_view(plan, path);
}

char *read_pointer(const struct mount_plan *plan, const char *file, const char *prefix)
{
    size_t size = 0;
    AUTO_FREE char *text = read_exact(file, PATH_MAX, &size);
    AUTO_FREE char *folder = path_parent(file);

    if (!text || strlen(text) != size || !str_starts(text, prefix))
        return NULL;
    while (size > 0 && strchr("\r\n", text[size - 1]))
        text[--size] = '\0';
    return resolve_pointer(plan, folder, text + strlen(prefix));
}

char *read_gitfile(const struct mount_plan *plan, const char *folder)
{
    AUTO_FREE char *file = path_join(folder, ".git");

    return read_pointer(plan, file, "gitdir: ");
}

static bool has(const char *folder, const char *name)
{
    AUTO_FREE char *path = path_join(folder, name);
    struct stat status;

    return stat_name(path, &status) == 0;
}

bool is_git_folder(const char *path)
{
    struct stat status;

    return has(path, "HEAD") &&
           (has(path, "commondir") || (has(path, "objects") && has(path, "refs"))) &&
           stat_exact(path, &status) == 0 && S_ISDIR(status.st_mode);
}

char *common_folder(const char *git_folder)
{
    AUTO_FREE char *parent = path_parent(git_folder);

    return str_equal(strrchr(parent, '/'), "/worktrees") ? path_parent(parent) : NULL;
}
