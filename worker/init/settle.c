#include "worker/init/settle.h"

#include "helper/survey/files.h"
#include "helper/survey/harmless.h"
#include "helper/survey/survey.h"
#include "worker/init/aside.h"
#include "worker/init/copies.h"
#include "worker/init/lapses.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define CLOCK_TICK_USEC (20 * USEC_PER_MSEC)
#define WATCH_AFTER 4

void settle_init(struct settle *settle, const struct jail *jail)
{
    settle->jail = jail;
    settle->watch_fd = jail->watch_fd;
    settle->surveyed_usec = jail->surveyed_usec;
    settle->has_gaps = jail->findings.n.is_cut;
}

/* A session begins to watch once a survey has held for a while: some commands outdate each. */
static bool has_changed(struct settle *settle)
{
    const struct jail *jail = settle->jail;
    const struct pack *stamps = settle->has_surveyed ? &settle->stamps : &jail->stamps;
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    struct stamps_view view = jail_stamps_view(jail, root);

    if (settle->has_surveyed)
        view = (struct stamps_view){ root, false, view.to, view.to };
    if (!stamps_hold(stamps, view, settle->watch_fd, &settle->is_untouched))
        return true;
    if (++settle->times_held == WATCH_AFTER && jail->spec.stage.verb == STAGE_NONE &&
        !jail->callers_uid)
        settle->watch_fd = stamps_watch(stamps, view);
    return false;
}

/* A write through a shared mapping need not change a file's time. */
static bool has_loose_harm(const struct settle *settle)
{
    const struct jail *jail = settle->jail;
    const struct findings *findings = settle->has_surveyed ? &settle->findings : &jail->findings;

    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        if (finding->hold != HOLD_LOOSE || finding->kind == FOUND_HOOKS)
            continue;
        AUTO_FREE char *path = settle->has_surveyed ? must_strdup(finding->path)
                                                    : path_in_view(&jail->plan, finding->path);
        if (!finding_is_harmless(&jail->plan, finding->kind, path))
            return true;
    }
    return false;
}

static bool open_up(const void *jail, const char *path)
{
    return aside_open_up(jail, path);
}

static void warn_of_limit(struct settle *settle, struct exit_report *report)
{
    if (!settle->has_warned)
        lapses_add_once(report, LAPSE_UNSEARCHED);
    settle->has_warned = true;
}

static int survey(struct settle *settle, bool blames_tool, struct exit_report *report,
                  struct error *err)
{
    const struct jail *jail = settle->jail;
    AUTO_STRV struct strv covered = { 0 };
    const struct inside inside = { &jail->findings,         &covered, blames_tool,
                                   jail->spec.n.is_session, open_up,  jail };

    copies_list(&covered);
    findings_done(&settle->findings);
    settle->stamps.size = settle->times_held = 0;
    if (jail->spec.n.is_session)
        fd_close(&settle->watch_fd);
    settle->has_surveyed = settle->is_fresh = true;
    int r = survey_jail(&jail->spec, &jail->plan, &inside, &settle->findings, &settle->stamps, err);
    if (files_is_fault(r) && blames_tool)
        lapses_add_once(report, LAPSE_UNJUDGED);
    if ((r < 0 && !files_is_fault(r)) || settle->findings.n.is_cut)
        warn_of_limit(settle, report);
    if (r < 0)
        pack_bytes(&settle->stamps, "", 1); /* they hold no more, so it is tried again */
    return r;
}

static bool is_new(const struct settle *settle, const struct finding *finding, struct stat *status)
{
    if (finding->kind > FOUND_NAMED || strv_contains(&settle->jail->plan.lifted, finding->path))
        return false;
    AUTO_CLOSE int fd = open_exact(finding->path, O_PATH);
    return fd >= 0 && !is_read_only_mount(fd) && fstat(fd, status) == 0 &&
           !settle->was_guarded(settle, finding->path);
}

/* Whether the jail has made it. A worktree whose folder the jail lacks was added on the host, and
 * the mark would let a later call prune it. */
static bool is_own_work(const struct settle *settle, const struct finding *finding)
{
    AUTO_FREE char *text =
        finding->kind == FOUND_GITDIR ? read_pointer(&settle->jail->plan, finding->path, "") : NULL;

    return finding->kind != FOUND_HEAD &&
           (!text || faccessat(AT_FDCWD, text, F_OK, AT_EACCESS) == 0);
}

/* Returns whether it has changed a file. Without the mark, the next call guards it by a mount. */
static bool keep(struct settle *settle, const struct finding *finding)
{
    if (!finding_is_harmless(&settle->jail->plan, finding->kind, finding->path))
        return false;
    strv_add(&settle->harmless, finding->path);
    return is_own_work(settle, finding) &&
           lsetxattr(finding->path, MADE_MARK, "", 0, XATTR_CREATE) == 0;
}

/* What the survey before may have missed is new only if its time says so. */
static bool may_be_old(const struct settle *settle, const struct stat *status)
{
    uint64_t changed_usec =
        (uint64_t)status->st_ctim.tv_sec * USEC_PER_SEC + (uint64_t)status->st_ctim.tv_nsec / 1000;

    return settle->has_gaps && changed_usec + CLOCK_TICK_USEC < settle->surveyed_usec;
}

/* Returns whether it has changed a file. The inner paths go first, while they have their names. */
static bool judge(struct settle *settle, struct exit_report *report)
{
    const struct finding *first = settle->findings.items;
    bool has_acted = false;
    struct stat status;

    for (size_t i = 0; i < settle->findings.count; i++)
        if (first[i].kind != FOUND_NAMED && is_new(settle, &first[i], &status) &&
            !may_be_old(settle, &status))
            has_acted |= keep(settle, &first[i]);
    for (size_t i = settle->findings.count; i-- > 0;) {
        const struct finding *finding = &first[i];
        if (!is_new(settle, finding, &status) || may_be_old(settle, &status) ||
            strv_contains(&settle->harmless, finding->path))
            continue;
        if (finding->kind == FOUND_NAMED) { /* such as the tracked hooks of a new worktree */
            if (!strv_contains(&settle->jail->plan.watched_protected, finding->path))
                lapses_add(report, LAPSE_PROTECTED, finding->path);
            continue;
        }
        has_acted = true;
        if (aside_move(settle->jail, finding->kind, finding->path, report))
            keep(settle, finding);
        else
            lapses_add(report, LAPSE_PROTECTED, finding->path);
    }
    return has_acted;
}

static int look(struct settle *settle, bool blames_tool, struct exit_report *report,
                struct error *err)
{
    uint64_t begin_usec = realtime_usec();
    int r = survey(settle, blames_tool, report, err);

    if (blames_tool && judge(settle, report) && r == 0 && settle->jail->spec.n.is_session)
        r = survey(settle, blames_tool, report, err); /* its findings become guards */
    aside_close_again(settle->jail);
    settle->surveyed_usec = begin_usec;
    settle->has_gaps = r < 0 || settle->findings.n.is_cut;
    return r < 0 ? r : 1;
}

int settle_all(struct settle *settle, bool blames_tool, struct exit_report *report,
               struct error *err)
{
    const struct jail *jail = settle->jail;

    if (jail->findings.n.is_cut)
        warn_of_limit(settle, report);
    if (blames_tool)
        copies_save(jail, report);
    bool has_news = jail->spec.n.is_session && copies_refresh(jail);
    return has_news || has_changed(settle) || (blames_tool && has_loose_harm(settle))
               ? look(settle, blames_tool, report, err)
               : 0;
}

/* The first name on the way that is no folder, or else the path itself. NULL if it is missing. */
static char *find_first_made(const struct settle *settle, const char *path, struct stat *status)
{
    const struct place *place = mount_plan_find(&settle->jail->plan, path);
    AUTO_FREE char *way = must_strdup(path);

    for (char *end = way + strlen(place->at.path); *end == '/';) {
        *end = '\0';
        aside_open_up(settle->jail, way);
        *end = '/';
        end = strchrnul(end + 1, '/');
        char was = *end;
        *end = '\0';
        if (stat_exact(way, status) < 0)
            return errno == ENOENT ? NULL : must_strdup(way);
        if (!was || !S_ISDIR(status->st_mode))
            return must_strdup(way);
        *end = was;
    }
    return must_strdup(path);
}

static enum settled judge_path(struct settle *settle, const char *path, struct exit_report *report)
{
    struct stat status = { 0 };
    AUTO_FREE char *made = find_first_made(settle, path, &status);

    if (!made)
        return SETTLED_SAFE;
    AUTO_CLOSE int fd = open_exact(made, O_PATH);
    if (fd < 0 || is_read_only_mount(fd) || strv_contains(&settle->jail->plan.lifted, made))
        return SETTLED_NOT;
    /* A plain file on the way leads nowhere, unless git takes it for the name of its folder. */
    if (strv_contains(&settle->harmless, made) ||
        (!str_equal(made, path) && !S_ISLNK(status.st_mode) &&
         !str_equal(strrchr(made, '/'), "/.git")))
        return SETTLED_HARMLESS;
    return aside_move(settle->jail, FOUND_PROTECTED, made, report) ? SETTLED_SAFE : SETTLED_NOT;
}

enum settled settle_path(struct settle *settle, const char *path, struct exit_report *report)
{
    const struct place *place = mount_plan_find(&settle->jail->plan, path);
    struct stat status = { 0 };
    struct error ignored;

    if (!place || place->access != ACCESS_WRITE || place->layer || !path_is_tidy(path))
        return SETTLED_NOT;
    if (stat_exact(path, &status) == -ENOENT)
        return SETTLED_SAFE;
    if (!settle->is_fresh)
        look(settle, true, report, &ignored);

    enum settled result = judge_path(settle, path, report);
    aside_close_again(settle->jail);
    return result;
}

void settle_rest(struct settle *settle)
{
    strv_done(&settle->harmless);
    settle->is_fresh = false;
}

void settle_tell_gap(const struct jail *jail, struct exit_report *report)
{
    report->repository_gap = jail->findings.n.gap;
    for (size_t i = 0; i < jail->findings.count; i++) {
        const struct finding *finding = &jail->findings.items[i];
        if (finding->kind == FOUND_REPOSITORY && strlen(finding->path) < sizeof(report->repository))
            stpcpy(report->repository, finding->path);
    }
}
