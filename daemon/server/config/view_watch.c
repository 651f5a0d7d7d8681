#include "daemon/server/config/view_watch.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

/* A watch that is renewed without IN_MASK_ADD misses what happens meanwhile. */
#define CHANGES (IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR | IN_MASK_ADD)

static int watch_matches(int fd, const char *folders, const char *name, struct view_watch *watch,
                         struct error *err)
{
    glob_t found = { 0 };
    int r = 0;

    glob(folders, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && r == 0; i++) {
        int number = inotify_add_watch(fd, found.gl_pathv[i], CHANGES);
        if (number >= 0)
            strv_take(&watch->patterns,
                      must_printf("%d/%.*s", number, (int)strcspn(name, "/"), name));
        else if (errno != ENOENT && errno != ENOTDIR)
            r = error_system(err, errno, "watch %s (see fs.inotify.max_user_watches)",
                             found.gl_pathv[i]);
        watch->newest = MAX(watch->newest, number);
    }
    globfree(&found);
    return r;
}

int view_watch_add(int fd, const struct strv *view, struct view_watch *watch, struct error *err)
{
    STRV_FOREACH (pattern, view) {
        for (const char *slash = *pattern; slash; slash = strchr(slash + 1, '/')) {
            AUTO_FREE char *folders = must(strndup(*pattern, (size_t)(slash - *pattern) + 1));
            if (watch_matches(fd, folders, slash + 1, watch, err) < 0)
                return -err->code;
        }
    }

    return 0;
}

/* A watch that is newer than all of these belongs to a view that is being built. */
static bool concerns_view(const struct inotify_event *event, const struct view_watch *watch)
{
    if (event->len == 0 ||
        event->wd > watch->newest) /* no name: an overflow, or a folder is gone */
        return true;
    AUTO_FREE char *name = must_printf("%d/%s", event->wd, event->name);
    STRV_FOREACH (pattern, &watch->patterns)
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return false;
}

bool view_watch_read(int fd, const struct view_watch *watch)
{
    char buffer[4 * KIB] __attribute__((aligned(__alignof__(struct inotify_event))));
    ssize_t size = read(fd, buffer, sizeof(buffer));

    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const void *)(buffer + at);
        if (concerns_view(event, watch))
            return true;
        at += (ssize_t)(sizeof(*event) + event->len);
    }
    return false;
}
