#include "worker/session/reguard.h"

#include "helper/survey/files.h"
#include "worker/base/mountinfo.h"
#include "worker/init/aside.h"
#include "worker/init/copies.h"
#include "worker/init/lapses.h"
#include "worker/init/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define ROUNDS_MAX 16
#define STEPS_A_GUARD 256
#define MOUNTS_MAX 4096
#define BLIND_PAUSE_USEC (100 * USEC_PER_MSEC)

/* One look at one guard. */
struct look {
    struct reguard *reguard;
    struct guard *guard;
    bool is_boundary, must_wait;
    bool is_held, has_mounted;
    struct error *err;
};

int keeper_ask(const struct jail *jail, enum keeper_request request, const int *fds, size_t count,
               struct error *err)
{
    AUTO_MESSAGE struct message answer = { 0 };
    int r = message_send(jail->keeper_fd, request, NULL, 0, fds, count);

    if (r == 0)
        r = message_receive_small(jail->keeper_fd, &answer);
    if (r < 0 || !message_read(&answer, err, sizeof(*err)))
        return error_system(err, r < 0 ? -r : EBADMSG, "ask the session's keeper");
    return -err->code;
}

static bool is_hidden(const struct reguard *reguard, const struct found *at)
{
    const struct found *empty = &reguard->hidden[S_ISDIR(at->mode)];

    return at->device == empty->device && at->inode == empty->inode;
}

static bool is_read_only(const struct found *at)
{
    struct statvfs mount;

    return fstatvfs(at->fd, &mount) == 0 && (mount.f_flag & ST_RDONLY);
}

/* A new mount covers its folder, but a process that was in there stays below it. */
static void note_covered(struct reguard *reguard, struct found *folder)
{
    reguard->covered =
        must(reallocarray(reguard->covered, reguard->covered_count + 1, sizeof(*folder)));
    reguard->covered[reguard->covered_count++] = *folder;
    *folder = (struct found){ .fd = -1 };
}

void reguard_forget_covered(struct reguard *reguard)
{
    while (reguard->covered_count > 0)
        found_done(&reguard->covered[--reguard->covered_count]);
}

static void forget_removed(struct reguard *reguard)
{
    struct stat status;

    for (size_t i = reguard->covered_count; i-- > 0;) {
        if (fstat(reguard->covered[i].fd, &status) < 0 || status.st_nlink > 0)
            continue;
        found_done(&reguard->covered[i]);
        reguard->covered[i] = reguard->covered[--reguard->covered_count];
    }
}

/* A mount point cannot be renamed. */
static int pin_parents(struct look *look, const char *path)
{
    struct reguard *reguard = look->reguard;
    AUTO_FREE char *way = must_strdup(path);
    int r = 0;

    for (char *end = way; r == 0 && (end = strchr(end + 1, '/')); *end = '/') {
        AUTO_FOUND struct found folder = { .fd = -1 };
        struct statx status;
        *end = '\0';
        if (mount_plan_find(&reguard->jail->plan, way) &&
            resolve_exact(reguard->root_fd, way, &folder) == 0 && !is_read_only(&folder) &&
            statx(folder.fd, "", AT_EMPTY_PATH, 0, &status) == 0 &&
            !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) &&
            (r = keeper_ask(reguard->jail, KEEPER_PIN, &folder.fd, 1, look->err)) == 0)
            note_covered(reguard, &folder);
    }
    return r;
}

/* The link to a private copy of it, if it is to have one. Otherwise negative. */
static int open_copy(const struct reguard *reguard, const struct found *at)
{
    const struct settle *settle = &reguard->settle;
    AUTO_FREE char *on_host = path_outside(&reguard->jail->plan, at->path);
    const struct finding *finding = settle->has_surveyed
                                        ? findings_copy_of(&settle->findings, at->path)
                                        : findings_copy_of(&reguard->jail->findings, on_host);
    const struct place *place = mount_plan_find(&reguard->jail->plan, at->path);

    return finding && S_ISREG(at->mode) && place && (place->copy || place->access == ACCESS_WRITE)
               ? copies_add(reguard->jail, finding, at)
               : -ENOENT;
}

/* Returns 1 if it has mounted, and -ENOENT if the file is not there any more. A link may have taken
 * its place since it was looked at, and the next round has to follow that. */
static int narrow_below(struct look *look, int folder_fd, const char *path, bool hides)
{
    struct reguard *reguard = look->reguard;
    AUTO_FOUND struct found at = { .fd = -1 };

    if (resolve_exact(folder_fd, path, &at) < 0 || (hides && S_ISLNK(at.mode)))
        return -ENOENT;
    if (hides ? is_hidden(reguard, &at) : is_read_only(&at))
        return 0;
    look->guard->has_links |= S_ISLNK(at.mode);
    reguard->has_waiting |= look->must_wait;
    if (look->must_wait)
        return 1;
    look->has_mounted = reguard->has_mounted = reguard->changes.is_pending = true;
    AUTO_CLOSE int link = !hides && folder_fd == reguard->root_fd ? open_copy(reguard, &at) : -1;
    enum keeper_request request = hides ? KEEPER_HIDE : link >= 0 ? KEEPER_COPY : KEEPER_PROTECT;
    int r = keeper_ask(reguard->jail, request, (int[]){ at.fd, MAX(link, -1) }, 2, look->err);
    return r < 0 ? r : 1;
}

/* Guards what is at `path`, which has no link but perhaps its last part. The guard comes before the
 * pins: it is the more urgent, and they take it along. */
static int narrow(struct look *look, const char *path, bool hides)
{
    struct reguard *reguard = look->reguard;
    int r = narrow_below(look, reguard->root_fd, path, hides);
    bool has_mounted = r > 0 && !look->must_wait;

    look->is_held |= r == 0 || has_mounted;
    reguard->changes.is_pending |= r == -ENOENT; /* replaced once more */
    if (r != 0 && !has_mounted)
        return r == -ENOENT ? 0 : MIN(r, 0);
    for (size_t i = 0; i < reguard->covered_count && (r >= 0 || r == -ENOENT); i++) {
        const struct found *folder = &reguard->covered[i];
        if (path_within(path, folder->path))
            r = narrow_below(look, folder->fd, path + strlen(folder->path), hides);
    }
    if (has_mounted && (r >= 0 || r == -ENOENT))
        r = pin_parents(look, path);
    return r == -ENOENT ? 0 : MIN(r, 0);
}

/* Nothing can be seen in a closed folder. If a command could open it again, it is made read-only,
 * as in a mount plan; but not while the one that closed it may still be at work. */
static int hold_closed(struct look *look, struct found *folder)
{
    look->reguard->changes.is_blind = true;
    if (folder->uid != geteuid())
        return 0;
    if (!mount_plan_find(&look->reguard->jail->plan, folder->path)) /* closed again this moment? */
        return path_within(look->guard->path, folder->path)
                   ? error_system(look->err, EACCES, "get past %s", folder->path)
                   : 0;
    look->must_wait = !look->is_boundary;
    int r = narrow(look, folder->path, false);
    if (look->has_mounted && !is_read_only(folder))
        note_covered(look->reguard, folder);
    return r;
}

/* Links may lead to what is in no grant, or to a whole one, which has to stay as it is. */
static bool can_guard_target(const struct mount_plan *plan, const char *path, bool hides)
{
    for (const struct place *place = plan->places; place < plan->places + plan->count; place++)
        if (place->rule->kind < RULE_PROTECT && !place->nested && path_within(place->at.path, path))
            return false;
    return mount_plan_find(plan, path) &&
           !(plan->workspace && path_within(plan->workspace, path)) &&
           (hides || !plan->home || !path_within(plan->home, path));
}

/* Whether a walk has shown what is at its end, or that nothing is. */
static bool is_understood(int result)
{
    return result == 0 || result == -ENOENT || result == -ENOTDIR || result == -ELOOP ||
           result == -EAGAIN;
}

static int follow(struct look *look)
{
    struct reguard *reguard = look->reguard;
    const struct mount_plan *plan = &reguard->jail->plan;
    struct guard *guard = look->guard;
    int64_t steps_left = STEPS_A_GUARD;
    const struct walk_rules rules = { .follows_any = true, .steps_left = &steps_left };
    AUTO_FOUND struct found at = { .fd = -1 };
    AUTO_STRV struct strv links = { 0 };
    int result = resolve_within(reguard->root_fd, guard->path, &rules, &at, &links), r = 0;
    const char *end = at.missing ? at.missing : at.path;

    guard->has_links |= links.count > 0;
    for (size_t i = 0; i < links.count && r == 0; i += 2) {
        changes_watch(&reguard->changes, links.items[i]);
        if (mount_plan_find(plan, links.items[i]))
            r = narrow(look, links.items[i], false);
    }
    if (r < 0)
        return r;
    if (at.path && is_hidden(reguard, &at)) {
        look->is_held = true;
        changes_watch(&reguard->changes, at.path);
        return 0;
    }
    reguard->changes.is_blind |= result == -EAGAIN;
    if (result == -EACCES && at.path)
        return hold_closed(look, &at);
    bool is_links_fault = result == -E2BIG || result == -EPERM || result == -ENAMETOOLONG;
    if (!end || !(is_understood(result) || (links.count > 0 && is_links_fault)))
        return error_system(look->err, -result, "look at it");
    if (links.count > 0 && (is_links_fault || !can_guard_target(plan, end, guard->hides))) {
        if (!guard->has_warned && !str_equal(end, "/dev/null"))
            lapses_add(&reguard->lapses, LAPSE_UNFOLLOWED, guard->path);
        guard->has_warned = true;
        return 0;
    }
    if (links.count > 0)
        changes_watch(&reguard->changes, end);
    if (result == 0 || (result == -ENOTDIR && !guard->hides && at.path))
        return narrow(look, at.path, guard->hides);
    return 0;
}

/* The plan has followed the links that it froze, and has guards of their own for the targets. */
static bool is_plans_link(const struct look *look, const struct found *link)
{
    const struct place *place = mount_plan_find(&look->reguard->jail->plan, link->path);

    return !look->guard->hides && !look->guard->has_links && is_read_only(link) && place &&
           str_equal(place->at.path, link->path) && place->at.inode == link->inode;
}

static bool leads_to_copy(const struct look *look, const struct found *link)
{
    return !look->guard->hides && link->device == look->reguard->hidden[0].device &&
           is_read_only(link);
}

static int hold(struct look *look)
{
    struct guard *guard = look->guard;
    AUTO_FOUND struct found at = { .fd = -1 };

    changes_watch(&look->reguard->changes, guard->path);
    int r = resolve_exact(look->reguard->root_fd, guard->path, &at);
    if (r == -ENOENT)
        return 0;
    if (r == 0 && (!S_ISLNK(at.mode) || is_plans_link(look, &at) || leads_to_copy(look, &at)))
        return narrow(look, guard->path, guard->hides);
    return follow(look);
}

/* A new mount copies those below it, and a tool chooses where its links lead. */
static int check_mount_count(const struct jail *jail, struct error *err)
{
    AUTO_MOUNTINFO struct mountinfo mounts = { 0 };
    int r = mountinfo_open(&mounts, jail->proc_fd, "self/mountinfo");
    size_t count = 0;

    while (r >= 0 && (r = mountinfo_next(&mounts)) > 0)
        count++;
    if (r < 0 || count > MOUNTS_MAX)
        return error_system(err, r < 0 ? -r : ENOSPC, "keep the jail within %d mounts", MOUNTS_MAX);
    return 0;
}

static void add_lapse(struct reguard *reguard, enum lapse_kind kind, const char *path)
{
    const struct exit_report *lapses = &reguard->lapses;

    for (size_t i = 0; i < MIN(lapses->lapse_count, ARRAY_LEN(lapses->lapses)); i++)
        if (str_equal(lapses->lapses[i].path, path))
            return;
    lapses_add(&reguard->lapses, kind, path);
}

/* One that was held and is now missing may have been renamed by a tool, while it was lifted. */
static int check_guard(struct reguard *reguard, struct guard *guard, struct occasion occasion,
                       struct error *err)
{
    bool is_new = !guard->hides && !guard->was_held;
    struct look look = { .reguard = reguard,
                         .guard = guard,
                         .is_boundary = occasion.is_boundary,
                         .must_wait = is_new && occasion.has_command && !occasion.is_boundary,
                         .err = err };

    if (is_new && occasion.has_processes && !look.must_wait && !guard->is_settled)
        guard->is_settled =
            settle_path(&reguard->settle, guard->path, &reguard->lapses) == SETTLED_HARMLESS;
    if (reguard->is_over)
        return 0;
    if (hold(&look) < 0 || (look.has_mounted && check_mount_count(reguard->jail, err) < 0))
        return error_set(err, EIO, "guard %s again: %s", guard->path, err->message);
    if (occasion.has_processes && (!guard->is_settled || occasion.has_writers()) &&
        (look.has_mounted || (guard->is_held && !look.is_held)))
        add_lapse(reguard,
                  guard->was_held ? LAPSE_LIFTED
                  : guard->hides  ? LAPSE_HIDDEN
                                  : LAPSE_PROTECTED,
                  guard->path);
    guard->is_held = look.is_held;
    guard->was_held = look.is_held || (guard->was_held && (occasion.has_processes || guard->hides));
    guard->is_settled = false;
    return 0;
}

static int take_round(struct reguard *reguard, struct occasion occasion, struct error *err)
{
    struct changes *changes = &reguard->changes;
    int r = 0;

    aside_open_scratch(reguard->jail);
    changes_catch_up(changes);
    changes->is_pending = reguard->has_waiting = false;
    changes->is_blind = reguard->jail->callers_uid; /* as on NFS, which reports nothing */
    forget_removed(reguard);
    for (size_t i = 0; i < reguard->guards.count && r == 0; i++)
        r = check_guard(reguard, &reguard->guards.items[i], occasion, err);
    changes_end_round(changes);
    return r;
}

static bool was_held(const struct settle *settle, const char *path)
{
    const struct guard *guard = guard_list_find(settle->data, path, false);

    return guard && guard->was_held;
}

/* The guards that only a survey can name. It has dealt with what a command made there. */
static int add_found(struct reguard *reguard, struct error *err)
{
    const struct findings *findings = &reguard->settle.findings;

    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        bool hides = finding->kind == FOUND_HIDDEN;
        if (!finding_is_guard(finding) ||
            (!hides && strv_contains(&reguard->jail->plan.lifted, finding->path)) ||
            guard_list_find(&reguard->guards, finding->path, hides))
            continue;
        if (reguard->found_count++ >= MOUNTS_MAX)
            return error_system(err, ENOSPC, "keep the jail within %d mounts", MOUNTS_MAX);
        guard_list_add(&reguard->guards, finding->path, hides)->is_settled = !hides;
        reguard->changes.is_pending = true;
    }
    return 0;
}

int reguard_init(struct reguard *reguard, const struct jail *jail, struct error *err)
{
    *reguard = (struct reguard){ .jail = jail, .root_fd = open("/", O_PATH | O_CLOEXEC) };
    if (resolve_exact(reguard->root_fd, HIDDEN_FILE, &reguard->hidden[0]) < 0 ||
        resolve_exact(reguard->root_fd, HIDDEN_FOLDER, &reguard->hidden[1]) < 0)
        return error_system(err, errno, "look at the jail's guards");
    if (changes_init(&reguard->changes, jail, err) < 0)
        return -err->code;
    guard_list_make(&reguard->guards, &jail->plan);
    reguard->settle = (struct settle){ .was_guarded = was_held, .data = &reguard->guards };
    settle_init(&reguard->settle, jail);
    int r = reguard_check(reguard, (struct occasion){ .is_boundary = true }, err);
    reguard->lapses.lapse_count = 0;
    reguard->settle.has_warned = false;
    STRV_FOREACH (path, &jail->plan.unfollowed)
        lapses_add(&reguard->lapses, LAPSE_UNFOLLOWED, *path);
    return r;
}

static int take_rounds(struct reguard *reguard, struct occasion occasion, struct error *err)
{
    struct changes *changes = &reguard->changes;
    uint64_t begin = now_usec();
    int rounds = 0;

    if (occasion.is_boundary) {
        changes_catch_up(changes);
        changes->is_pending |= reguard->has_waiting || changes->is_blind;
    } else if (begin < changes->rest_usec) {
        return 0;
    }
    changes->is_pending |= changes->look_usec != 0 && begin >= changes->look_usec;
    reguard->has_mounted = false;
    for (; changes->is_pending && rounds < ROUNDS_MAX; rounds++)
        if (take_round(reguard, occasion, err) < 0)
            return -err->code;

    bool is_restless = changes->is_pending;
    /* A tool can cause needless looks, which get at most a twentieth of a core. */
    if (!occasion.is_boundary && rounds > 0 && (!reguard->has_mounted || is_restless))
        changes->rest_usec = pace_rest_until(begin);
    if (!changes->is_blind || !occasion.has_processes)
        changes->look_usec = 0;
    else if (rounds > 0 || changes->look_usec == 0)
        changes->look_usec = begin + BLIND_PAUSE_USEC;
    return is_restless ? error_set(err, EAGAIN, "a protected or hidden path keeps being replaced")
                       : 0;
}

int reguard_check(struct reguard *reguard, struct occasion occasion, struct error *err)
{
    struct error unfinished;

    if (occasion.is_boundary)
        aside_open_scratch(reguard->jail);
    int surveyed = occasion.is_boundary ? settle_all(&reguard->settle, occasion.has_processes,
                                                     &reguard->lapses, &unfinished)
                                        : 0;
    int r = surveyed > 0 && !reguard->is_over ? add_found(reguard, err) : 0;

    if (r == 0)
        r = take_rounds(reguard, occasion, err);
    if (r == 0 && surveyed <= 0 && reguard->settle.is_fresh && !reguard->is_over)
        r = add_found(reguard, err); /* of a survey that one guard has called for */
    settle_rest(&reguard->settle);
    return r == 0 && surveyed < 0 ? error_set(err, EINVAL, "%s", unfinished.message) : r;
}

void reguard_take_lapses(struct reguard *reguard, struct exit_report *report)
{
    report->lapse_count = reguard->lapses.lapse_count;
    memcpy(report->lapses, reguard->lapses.lapses, sizeof(report->lapses));
    reguard->lapses.lapse_count = 0;
    settle_tell_gap(reguard->jail, report);
}
