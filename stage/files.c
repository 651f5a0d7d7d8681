#include "stage/files.h"

#include <errno.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REMOVAL_DEPTH_MAX 128

/* O_NONBLOCK: a tool may have put a FIFO there since it was looked at. */
int files_open(int root, const char *path, int flags)
{
    struct open_how how = { .flags = (uint64_t)flags | O_NOFOLLOW | O_CLOEXEC |
                                     (flags & O_PATH ? 0 : O_NONBLOCK),
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV };
    long fd = syscall(SYS_openat2, root, path[0] ? path : ".", &how, sizeof(how));

    return fd < 0 ? -errno : (int)fd;
}

int files_open_parent(int root, const char *path, const char **ret_name)
{
    const char *slash = strrchr(path, '/');
    AUTO_FREE char *folder = must(strndup(path, slash ? (size_t)(slash - path) : 0));

    *ret_name = slash ? slash + 1 : path;
    return files_open(root, folder, O_RDONLY | O_DIRECTORY);
}

int files_stat(int root, const char *path, struct stat *ret_status)
{
    AUTO_CLOSE int fd = files_open(root, path, O_PATH);

    *ret_status = (struct stat){ 0 };
    if (fd < 0)
        return fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP ? 0 : fd;
    return fstat(fd, ret_status) < 0 ? -errno : 0;
}

int files_list(int folder, struct strv *names)
{
    int fd = files_open(folder, "", O_RDONLY | O_DIRECTORY);
    AUTO_CLOSEDIR DIR *list = fd < 0 ? NULL : fdopendir(fd);

    if (!list)
        return fd < 0 ? fd : -errno;
    for (const struct dirent *entry; (errno = 0, entry = readdir(list));)
        if (!str_equal(entry->d_name, ".") && !str_equal(entry->d_name, ".."))
            strv_add(names, entry->d_name);
    return -errno;
}

int files_read(int root, const char *path, size_t most, struct pack *bytes)
{
    static char piece[64 * KIB];
    AUTO_CLOSE int fd = files_open(root, path, O_RDONLY);
    bool is_link = fd == -ELOOP;

    if (is_link)
        fd = files_open(root, path, O_PATH);
    if (fd < 0)
        return fd;
    for (;;) {
        ssize_t n =
            is_link ? readlinkat(fd, "", piece, sizeof(piece)) : read(fd, piece, sizeof(piece));
        if (n < 0 || bytes->size + (size_t)n > most)
            return n < 0 ? -errno : -EFBIG;
        pack_bytes(bytes, piece, (size_t)n);
        if (n == 0 || is_link)
            return 0;
    }
}

/* By an exchange where it can be: ext4 takes a rename over a file as a reason to write it out. */
int files_replace(int folder, const char *name, const void *data, size_t size, bool syncs)
{
    AUTO_FREE char *fresh = must_printf("%s.new", name);

    unlinkat(folder, fresh, 0);
    AUTO_CLOSE int fd = openat(folder, fresh, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int r = fd < 0 ? -errno : write_all(fd, data, size);
    if (r < 0 || (syncs && fsync(fd) < 0))
        return r < 0 ? r : -errno;
    if (renameat2(folder, fresh, folder, name, RENAME_EXCHANGE) == 0)
        return unlinkat(folder, fresh, 0) < 0 ? -errno : 0;
    return renameat(folder, fresh, folder, name) < 0 ? -errno : 0;
}

static int empty_below(int top, int folder, int depth);

/* A tool can nest folders without end, so the deep ones are moved up to `top` for a later pass. */
// NOLINTNEXTLINE(misc-no-recursion): at most REMOVAL_DEPTH_MAX deep
static int remove_below(int top, int folder, const char *name, int depth)
{
    if (unlinkat(folder, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -errno;
    if (depth == REMOVAL_DEPTH_MAX) {
        AUTO_FREE char *moved = must_printf("%08x%08x", arc4random(), arc4random());
        return renameat(folder, name, top, moved) < 0 ? -errno : 0;
    }
    AUTO_CLOSE int inner = files_open(folder, name, O_PATH | O_DIRECTORY);
    int r = inner < 0 ? inner : depth == 0 ? files_empty(inner) : empty_below(top, inner, depth);
    return r < 0 ? r : unlinkat(folder, name, AT_REMOVEDIR) < 0 ? -errno : 0;
}

/* Returns how many it has found. */
// NOLINTNEXTLINE(misc-no-recursion): as above
static int empty_below(int top, int folder, int depth)
{
    AUTO_STRV struct strv names = { 0 };
    int r = files_list(folder, &names);

    for (size_t i = 0; i < names.count && r == 0; i++)
        r = remove_below(top, folder, names.items[i], depth + 1);
    return r < 0 ? r : (int)MIN(names.count, INT_MAX);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
int files_empty(int folder)
{
    int r;

    while ((r = empty_below(folder, folder, 0)) > 0)
        ;
    return r;
}

int files_remove(int folder, const char *name)
{
    return remove_below(-1, folder, name, 0);
}

char *files_join(const char *folder, const char *name)
{
    char *path = must(malloc(strlen(folder) + strlen(name) + 2));

    stpcpy(stpcpy(stpcpy(path, folder), folder[0] ? "/" : ""), name);
    return path;
}
