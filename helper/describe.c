/* The errands that print records. */

#include "helper/channel.h"
#include "helper/lookup.h"
#include "helper/verbs.h"
#include "lib/base/pack.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* `name` is in `folder`, or "" for that descriptor itself. */
static void add_record(struct pack *out, int folder, const char *name, const struct stat *status,
                       const char *shown)
{
    struct helper_record record = { .bytes = status->st_size,
                                    .modified_sec = status->st_mtim.tv_sec,
                                    .modified_nsec = (uint32_t)status->st_mtim.tv_nsec,
                                    .mode = status->st_mode };
    char target[PATH_MAX];
    ssize_t length =
        S_ISLNK(status->st_mode) ? readlinkat(folder, name, target, sizeof(target) - 1) : 0;

    target[MAX(length, 0)] = '\0';
    pack_bytes(out, &record, sizeof(record));
    pack_string(out, shown);
    pack_string(out, target);
}

static int print(struct pack *out)
{
    int r = channel_write(out->data, out->size);

    free(out->data);
    *out = (struct pack){ 0 };
    return r;
}

int errand_stat(const char *path, bool follow)
{
    struct stat status = { 0 };
    struct pack out = { 0 };
    AUTO_CLOSE int found = lookup_find(AT_FDCWD, path, follow ? 0 : O_NOFOLLOW, &status);
    AUTO_FREE char *copy = must_strdup(path);
    const char *name = "/";

    if (found < 0)
        return found;
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));)
        if (part[0])
            name = part;
    add_record(&out, found, "", &status, name);
    return print(&out);
}

int errand_list(const char *path)
{
    struct stat status = { 0 };
    struct pack out = { 0 };
    AUTO_CLOSE int found = lookup_find(AT_FDCWD, path, O_DIRECTORY, &status);

    if (found < 0)
        return found;
    AUTO_CLOSEDIR DIR *folder = opendir(lookup_fd_path(found).text);
    if (!folder)
        return -errno;
    int r = 0;
    while (r == 0) {
        const char *name = lookup_next_name(folder);
        if (!name) {
            r = -errno;
            break;
        }
        if (fstatat(found, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            add_record(&out, found, name, &status, name);
        else if (errno != ENOENT)
            r = -errno;
        if (r == 0 && out.size >= CHANNEL_CHUNK)
            r = print(&out);
    }
    int printed = print(&out);
    return r < 0 ? r : printed;
}
