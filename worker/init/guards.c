#include "worker/init/guards.h"

#include "worker/base/mountinfo.h"
#include "worker/init/aside.h"
#include "worker/init/lapses.h"
#include "worker/init/settle.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* A mount follows its name through a rename, so a file that the host moved away and linked back is
 * the same file without its mount. A folder has only one name. */
int check_file_mounts(struct jail *jail, struct error *err)
{
    for (size_t i = 0; jail->made_ahead && i < jail->plan.count; i++) {
        const struct place *place = &jail->plan.places[i];
        struct statx status;
        if (S_ISDIR(place->at.mode))
            continue;
        bool seen = statx(AT_FDCWD, place->at.path, AT_SYMLINK_NOFOLLOW, 0, &status) == 0;
        if (seen ? !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) : errno != ENOENT)
            return error_set(err, ESTALE, "%s has lost its mount", place->at.path);
    }
    return 0;
}

static bool hides(const struct jail *jail, uint64_t mount_id)
{
    for (size_t i = 0; i < jail->hidden_count; i++)
        if (jail->hidden_mounts[i] == mount_id)
            return true;
    return false;
}

bool guards_still_hidden(const struct jail *jail)
{
    AUTO_MOUNTINFO struct mountinfo mounts = { 0 };
    int r = mountinfo_open(&mounts, jail->proc_fd, "self/mountinfo");
    size_t count = 0;

    while (r >= 0 && (r = mountinfo_next(&mounts)) > 0)
        count += hides(jail, mounts.id);
    return r == 0 && count == jail->hidden_count;
}

/* The watch begins before the look, so that no change falls between the two. */
int watch_hidden(struct jail *jail, struct error *err)
{
    if (jail->hidden_count == 0)
        return 0;
    jail->hidden_watch_fd = openat(jail->proc_fd, "self/mountinfo", O_RDONLY | O_CLOEXEC);
    if (jail->hidden_watch_fd < 0)
        return error_system(err, errno, "watch the jail's mounts");
    if (!guards_still_hidden(jail))
        return error_set(err, ESTALE, "a hidden path was removed or replaced outside the jail");
    return 0;
}

/* Only what is missing or still has its kind of mount is safe. A tool could make the lookup itself
 * fail, or put a link on the way that leads nowhere in the jail and somewhere on the host. */
static bool is_guarded(const struct jail *jail, int root, const char *path, bool hidden)
{
    AUTO_FOUND struct found found = { .fd = -1 };
    const struct place *place = mount_plan_find(&jail->plan, path);
    struct statvfs mount;

    if (!place ||
        (place->access == ACCESS_NONE && !(place->nested && str_equal(place->at.path, path))))
        return true; /* not in the jail, or in a hidden folder, which is watched itself */
    int r = resolve_exact(root, path, &found);
    if (r == -EACCES && hidden && place->access == ACCESS_READ)
        return true; /* the tool could not open the way to it */
    if (r < 0)
        return r == -ENOENT || (hidden && r == -ENOTDIR);
    if (hidden)
        return hides(jail, found.mount_id);
    return fstatvfs(found.fd, &mount) == 0 && (mount.f_flag & ST_RDONLY);
}

static bool was_placed(const struct settle *settle, const char *path)
{
    const struct place *place = mount_plan_find(&settle->jail->plan, path);

    return place && place->access != ACCESS_WRITE;
}

/* Making a path, or lifting its mount, changes the folder that it is in. */
static bool is_untouched(const struct settle *settle, const char *path)
{
    return settle->is_untouched && mount_plan_is_at_top(&settle->jail->plan, path);
}

/* Its mode says nothing, since a tool can change that after reading. Of a link that was there at
 * the start, the plan has hidden the target. */
static bool is_match_hidden(const struct jail *jail, int root, const char *path)
{
    struct statx target;

    if (!strv_contains(&jail->plan.linked_hidden, path))
        return is_guarded(jail, root, path, true);
    return statx(AT_FDCWD, path, 0, STATX_MNT_ID, &target) < 0 || hides(jail, target.stx_mnt_id);
}

/* A match of a wildcard that was not there at the start. */
static void warn_of_unhidden(const struct settle *settle, int root, struct exit_report *report)
{
    for (size_t i = 0; i < settle->findings.count; i++) {
        const struct finding *finding = &settle->findings.items[i];
        if (finding->kind == FOUND_HIDDEN &&
            !strv_contains(&settle->jail->plan.watched_hidden, finding->path) &&
            !is_match_hidden(settle->jail, root, finding->path))
            lapses_add(report, LAPSE_HIDDEN, finding->path);
    }
}

bool guards_take_last_look(const struct jail *jail, struct exit_report *report)
{
    struct pollfd change = { .fd = jail->hidden_watch_fd, .events = POLLPRI };
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    static struct settle settle = { .was_guarded = was_placed };
    struct error ignored;

    if (change.fd >= 0 && poll(&change, 1, 0) != 0 && !guards_still_hidden(jail))
        report->unhidden = true;
    aside_open_scratch(jail);
    settle_init(&settle, jail);
    settle_all(&settle, true, report, &ignored);
    STRV_FOREACH (path, &jail->plan.watched_hidden)
        if (!is_untouched(&settle, *path) && !is_guarded(jail, root, *path, true))
            lapses_add(report, LAPSE_HIDDEN, *path);
    STRV_FOREACH (path, &jail->plan.watched_protected)
        if (!is_untouched(&settle, *path) && !is_guarded(jail, root, *path, false) &&
            settle_path(&settle, *path, report) == SETTLED_NOT)
            lapses_add(report, LAPSE_PROTECTED, *path);
    warn_of_unhidden(&settle, root, report);
    settle_rest(&settle);
    settle_tell_gap(jail, report);
    STRV_FOREACH (path, &jail->plan.unfollowed)
        lapses_add(report, LAPSE_UNFOLLOWED, *path);
    return !settle.has_surveyed;
}
