#include "worker/guards.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* A mount follows its name through a rename, so a file that the host moved away and linked back is
 * the same file without its mount. A folder has only one name. */
int check_file_mounts(struct jail *jail, struct error *err)
{
    for (size_t i = 0; jail->made_ahead && i < jail->survey.count; i++) {
        const struct place *place = &jail->survey.places[i];
        struct statx status;
        if (S_ISDIR(place->at.mode))
            continue;
        bool seen = statx(AT_FDCWD, place->at.path, AT_SYMLINK_NOFOLLOW, 0, &status) == 0;
        if (seen ? !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) : errno != ENOENT)
            return error_set(err, ESTALE, "%s has lost its mount", place->at.path);
    }
    return 0;
}

int guards_watch_hidden(const struct jail *jail)
{
    return jail->hidden_count > 0 ? openat(jail->proc_fd, "self/mountinfo", O_RDONLY | O_CLOEXEC)
                                  : -1;
}

bool guards_still_hidden(const struct jail *jail)
{
    AUTO_FCLOSE FILE *mounts = fopen("/proc/self/mountinfo", "re");
    AUTO_FREE char *line = NULL;
    size_t size = 0, count = 0;

    /* The first path of a line is the mount's source within its file system. */
    while (mounts && getline(&line, &size, mounts) > 0) {
        const char *source = strchr(line, '/');
        count +=
            source && (str_starts(source, "/hidden /") || str_starts(source, "/hidden-file /"));
    }
    return count >= jail->hidden_count;
}

/* Anything but "missing" and "read-only" counts. A tool could make the lookup itself fail, or put a
 * link on the way that leads nowhere in the jail and somewhere on the host. */
static bool is_exposed(int root, const char *path)
{
    struct found found = { .fd = -1 };
    struct statvfs mount;
    int r = resolve_exact(root, path, &found);
    bool safe =
        r == -ENOENT || (r == 0 && fstatvfs(found.fd, &mount) == 0 && (mount.f_flag & ST_RDONLY));

    found_done(&found);
    return !safe;
}

void guards_find_exposed(const struct jail *jail, struct ending *ending)
{
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);

    STRV_FOREACH (path, &jail->survey.watched_protected) {
        const struct place *place = survey_find(&jail->survey, *path);
        if (place && place->access == ACCESS_NONE && !str_equal(place->at.path, *path))
            continue; /* in a hidden folder, which is watched itself */
        if (!is_exposed(root, *path) || ending->exposed_count++ >= ARRAY_LEN(ending->exposed))
            continue;
        size_t length = strlen(*path), kept = MIN(length, sizeof(ending->exposed[0]) - 1);
        memcpy(ending->exposed[ending->exposed_count - 1], *path + length - kept, kept);
    }
}
