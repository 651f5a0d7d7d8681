#include "daemon/view_watch.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#define CHANGES (IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR)

static int watch_matches(int fd, const char *pattern, struct error *err)
{
    glob_t found = { 0 };
    int r = 0;

    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && r == 0; i++)
        if (inotify_add_watch(fd, found.gl_pathv[i], CHANGES) < 0 && errno != ENOENT &&
            errno != ENOTDIR)
            r = error_system(err, errno, "watch %s (see fs.inotify.max_user_watches)",
                             found.gl_pathv[i]);
    globfree(&found);
    return r;
}

int view_watch_add(int fd, const struct settings *settings, struct error *err)
{
    STRV_FOREACH (pattern, &settings->view) {
        for (const char *slash = *pattern; slash; slash = strchr(slash + 1, '/')) {
            AUTO_FREE char *folder = must(strndup(*pattern, (size_t)(slash - *pattern) + 1));
            if (watch_matches(fd, folder, err) < 0)
                return -err->code;
        }
    }
    return 0;
}

/* By the name alone: a needless rebuild does no harm, as long as a busy folder causes none. */
static bool is_part_of_view(const char *name, const struct settings *settings)
{
    STRV_FOREACH (pattern, &settings->view) {
        AUTO_FREE char *parts = must_strdup(*pattern);
        for (char *rest = parts, *part; (part = strtok_r(rest, "/", &rest));)
            if (fnmatch(part, name, 0) == 0)
                return true;
    }
    return false;
}

bool view_watch_read(int fd, const struct settings *settings)
{
    char buffer[4 * KIB] __attribute__((aligned(__alignof__(struct inotify_event))));
    ssize_t size = read(fd, buffer, sizeof(buffer));

    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const void *)(buffer + at);
        if (event->len == 0 || is_part_of_view(event->name, settings)) /* no name: an overflow */
            return true;
        at += (ssize_t)(sizeof(*event) + event->len);
    }
    return false;
}
