#include "helper/lookup.h"
#include "helper/verbs.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static int remove_name(int folder, const char *name, bool recursive, unsigned depth);

/* Each folder is opened from the one above it, so a link that takes its place is not followed. */
// NOLINTNEXTLINE(misc-no-recursion): to HELPER_DEPTH_MAX
static int empty_folder(int above, const char *name, unsigned depth)
{
    if (depth > HELPER_DEPTH_MAX)
        return -HELPER_TOO_DEEP;
    AUTO_CLOSE int fd = openat(above, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return -errno;
    int inside = fd_take(&fd);
    for (const char *entry; (entry = lookup_next_name(folder));) {
        int r = remove_name(inside, entry, true, depth);
        if (r < 0 && r != -ENOENT)
            return r;
    }
    return -errno;
}

/* A folder that may not be removed, such as a mount point, is found out before it is emptied. */
// NOLINTNEXTLINE(misc-no-recursion)
static int remove_name(int folder, const char *name, bool recursive, unsigned depth)
{
    if (unlinkat(folder, name, 0) == 0 ||
        (errno == EISDIR && unlinkat(folder, name, AT_REMOVEDIR) == 0))
        return 0;
    if (errno != ENOTEMPTY || !recursive)
        return -errno;
    int r = empty_folder(folder, name, depth + 1);
    return r == 0 && unlinkat(folder, name, AT_REMOVEDIR) < 0 ? -errno : r;
}

int errand_remove(const char *path, bool recursive)
{
    AUTO_FREE char *copy = must_strdup(path);
    const char *name;

    for (size_t end = strlen(copy); end > 0 && copy[end - 1] == '/';)
        copy[--end] = '\0';
    const char *above = lookup_split(copy, &name);
    if (str_equal(name, "") || str_equal(name, ".") || str_equal(name, ".."))
        return -HELPER_NO_NAME;
    AUTO_CLOSE int folder = open(above, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return folder < 0 ? -errno : remove_name(folder, name, recursive, 0);
}
