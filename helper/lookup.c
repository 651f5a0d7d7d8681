#include "helper/lookup.h"

#include "helper/errands.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

struct fd_path lookup_fd_path(int fd)
{
    struct fd_path path;

    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

bool lookup_is_in_proc(int fd)
{
    struct statfs system;

    return fstatfs(fd, &system) < 0 || system.f_type == PROC_SUPER_MAGIC;
}

/* The kernel shows a process all of itself, and this one's memory is a copy of that of pid 1. */
static bool is_private(int fd)
{
    static const char *const of_the_jail[] = { "/net",    "/mounts", "/mountinfo",
                                               "/cgroup", "/limits", "/status" };
    char path[PATH_MAX] = "", own[32];

    if (!lookup_is_in_proc(fd))
        return false;
    if (readlink(lookup_fd_path(fd).text, path, sizeof(path) - 1) < 0)
        return true;
    int length = snprintf(own, sizeof(own), "/proc/%d", getpid());
    if (!path_within(path, own))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(of_the_jail); i++)
        if (path_within(path + length, of_the_jail[i]))
            return false;
    return true;
}

int lookup_find(int folder, const char *path, int flags, struct stat *ret_status)
{
    AUTO_CLOSE int fd = openat(folder, path, O_PATH | O_CLOEXEC | flags);

    if (fd < 0 || fstat(fd, ret_status) < 0)
        return -errno;
    return is_private(fd) ? -EACCES : fd_take(&fd);
}

int lookup_find_file(int folder, const char *path, int flags, struct stat *ret_status)
{
    AUTO_CLOSE int fd = lookup_find(folder, path, flags, ret_status);

    if (fd < 0)
        return fd;
    if (!S_ISREG(ret_status->st_mode))
        return S_ISDIR(ret_status->st_mode) ? -EISDIR : -HELPER_SPECIAL_FILE;
    return fd_take(&fd);
}

int lookup_open(int found, int flags)
{
    int fd = open(lookup_fd_path(found).text, flags | O_NONBLOCK | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

const char *lookup_split(char *path, const char **ret_name)
{
    char *slash = strrchr(path, '/');

    *ret_name = slash ? slash + 1 : path;
    if (!slash)
        return ".";
    *slash = '\0';
    return slash == path ? "/" : path;
}

static int make_folder(const char *path)
{
    struct stat status;

    if (mkdir(path, 0777) == 0)
        return 0;
    int code = errno;
    if (stat(path, &status) == 0)
        return S_ISDIR(status.st_mode) ? 0 : -ENOTDIR;
    return code == EEXIST ? -ENOTDIR : -code; /* a link that leads nowhere */
}

int lookup_make_folders(const char *path)
{
    AUTO_FREE char *above = must_strdup(path);
    int r = make_folder(path);

    if (r != -ENOENT)
        return r;
    for (char *slash = above; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        r = make_folder(above);
        if (r < 0)
            return r;
        *slash = '/';
    }
    return make_folder(path);
}

const char *lookup_next_name(DIR *folder)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry)
            return NULL;
        if (!str_equal(entry->d_name, ".") && !str_equal(entry->d_name, ".."))
            return entry->d_name;
    }
}
