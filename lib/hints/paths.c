/* The hints about files. */
#include "lib/base/layout.h"
#include "lib/hints/inquiry.h"
#include "lib/hints/script.h"

#include <stdlib.h>
#include <string.h>

static void give_advice(struct inquiry *inquiry, const char *path, enum need need)
{
    struct advice advice = advise(path, need, inquiry->evidence->host);
    AUTO_FREE char *grant = must(strndup(path, advice.grant_length));

    if (advice.hint != HINT_NONE)
        inquiry_say(inquiry, advice.hint, path, grant);
}

static bool has_any(const struct line *line, const char *const *signs)
{
    for (; *signs; signs++)
        if (strstr(line->text, *signs))
            return true;
    return false;
}

/* A stage has no hidden files, where another jail has ones that cannot be opened. */
static bool explain_guard(struct inquiry *inquiry, enum clue clue, const char *path)
{
    size_t length = 0;
    enum place place = layout_find(&inquiry->layout, path, &length);
    AUTO_FREE char *guard = must(strndup(path, length));
    const struct host_files *host = inquiry->evidence->host;
    bool is_write = clue == CLUE_READ_ONLY || clue == CLUE_BUSY;
    bool is_staged = inquiry_has_gap(inquiry, "staged");

    if (clue == CLUE_MISSING && (!inquiry->layout.is_staged || (host && !host->has(path))))
        return false;
    if (clue == CLUE_READ_ONLY && (is_staged || inquiry_has_gap(inquiry, "ceiling")) &&
        *inquiry_gap_path(inquiry) == '/' && path_within(path, inquiry_gap_path(inquiry)))
        inquiry_say(inquiry, is_staged ? HINT_GIT_STAGED : HINT_GIT_CEILING,
                    inquiry_gap_path(inquiry), NULL);
    else if (place == PLACE_HIDDEN)
        inquiry_say(inquiry, HINT_HIDDEN, guard, NULL);
    else if (place == PLACE_FIRM && clue != CLUE_MISSING)
        inquiry_say(inquiry, HINT_FIRM, guard, NULL);
    else if (place == PLACE_PROTECTED && is_write)
        inquiry_say(inquiry, HINT_PROTECTED, guard, NULL);
    else
        return false;
    return true;
}

/* Git names the .git of a new checkout, when it could not make the folder for it. */
static void explain_ungranted(struct inquiry *inquiry, const char *path)
{
    const char *last = strrchr(path, '/');
    bool is_checkout = last > path && str_equal(last, "/.git");
    AUTO_FREE char *made = must(strndup(path, is_checkout ? (size_t)(last - path) : strlen(path)));

    give_advice(inquiry, made, NEED_WRITE);
}

/* No rule names what git's configuration protects, but nothing else in a writable grant is
 * read-only. */
static void explain_guarded(struct inquiry *inquiry, const char *path, bool is_sure)
{
    if (is_sure)
        inquiry_say(inquiry, HINT_GUARDED, path, NULL);
    else
        inquiry->has_unexplained_write = true;
}

static void explain_read_only(struct inquiry *inquiry, const char *path, bool is_sure)
{
    size_t length = 0;
    enum place place = layout_find(&inquiry->layout, path, &length);
    AUTO_FREE char *folder = must(strndup(path, length));

    if (place == PLACE_READ_ONLY_WORKSPACE)
        inquiry_say(inquiry, HINT_READ_ONLY_WORKSPACE, inquiry->layout.policy, NULL);
    else if (place == PLACE_READABLE && !advice_may_grant(folder, inquiry->evidence->host))
        give_advice(inquiry, path, NEED_WRITE);
    else if (place == PLACE_READABLE)
        inquiry_say(inquiry, HINT_READ_ONLY_GRANT, folder, NULL);
    else if (place == PLACE_SYSTEM)
        inquiry_say(inquiry, HINT_SYSTEM_FOLDER, folder, NULL);
    else if (place == PLACE_OUTSIDE && path_within(path, "/etc"))
        inquiry_say(inquiry, HINT_SYSTEM_FOLDER, "/etc", NULL);
    else if (place == PLACE_OUTSIDE && inquiry->layout.has_image)
        inquiry_say(inquiry, HINT_IMAGE_READ_ONLY, path, NULL);
    else if (place == PLACE_OUTSIDE)
        explain_ungranted(inquiry, path);
    else if (place == PLACE_WRITABLE)
        explain_guarded(inquiry, path, is_sure);
}

/* A system file's mode refuses a write before its mount does. */
static void explain_denied(struct inquiry *inquiry, const char *path, const struct line *line)
{
    static const char *const signs_of_writing[] = {
        "creat", "writ", "touch", "remov", "Errno", NULL
    };
    size_t length = 0;
    enum place place = layout_find(&inquiry->layout, path, &length);
    bool is_system =
        place == PLACE_SYSTEM ||
        (place == PLACE_OUTSIDE && (inquiry->layout.has_image || path_within(path, "/etc")));

    if (is_system && has_any(line, signs_of_writing))
        explain_read_only(inquiry, path, true);
}

/* The folders on the way to a guard are mounts, as is each grant. */
static void explain_busy(struct inquiry *inquiry, const char *path)
{
    size_t length = 0;

    if (layout_find(&inquiry->layout, path, &length) == PLACE_WRITABLE && path[length])
        inquiry_say(inquiry, HINT_PINNED, path, NULL);
}

/* To one who removes a whole repository, --write on its hooks is no help. */
static bool explain_removal(struct inquiry *inquiry, const char *path, const struct line *line)
{
    static const char *const signs[] = { "cannot remove", "failed to remove", NULL };
    const struct evidence *evidence = inquiry->evidence;
    size_t length = 0;

    if (!has_any(line, signs) || evidence_mentions(evidence, "hooks") ||
        evidence_mentions(evidence, "config") ||
        layout_find(&inquiry->layout, path, &length) != PLACE_PROTECTED)
        return false;
    const char *git = memmem(path, length, "/.git/", strlen("/.git/"));
    AUTO_FREE char *folder = git ? must_printf("%.*s/.git", (int)(git - path), path) : NULL;

    if (folder)
        inquiry_say(inquiry, HINT_PINNED, folder, NULL);
    return folder != NULL;
}

/* Programs look for much in a home and do without it, so only a failure counts. */
static void explain_home(struct inquiry *inquiry, const char *below)
{
    const struct host_files *host = inquiry->evidence->host;

    if (!host || !host->home || !inquiry->has_failed)
        return;
    AUTO_FREE char *path = must_printf("%s%s", host->home, below);
    enum hint hint = advise(path, NEED_READ, host).hint;

    if (hint != HINT_NONE)
        inquiry_say(inquiry, hint == HINT_OUTSIDE ? HINT_OTHER_HOME : hint, path, NULL);
}

static void explain_missing(struct inquiry *inquiry, const char *path, enum need need)
{
    size_t length = 0;
    enum place place = layout_find(&inquiry->layout, path, &length);

    if (place == PLACE_OWN && need == NEED_READ && path_within(path, JAIL_HOME))
        explain_home(inquiry, path + strlen(JAIL_HOME));
    else if (place == PLACE_OUTSIDE && need != NEED_READ && path_within(path, "/etc"))
        inquiry_say(inquiry, HINT_SYSTEM_FOLDER, "/etc", NULL);
    else if (place == PLACE_OUTSIDE ||
             (place == PLACE_SCRATCH &&
              (inquiry->evidence->host || layout_is_beside_grant(&inquiry->layout, path, length))))
        give_advice(inquiry, path, need);
}

static enum need find_need(const struct inquiry *inquiry, const struct line *line,
                           const char *printed)
{
    static const char *const signs[] = {
        "cannot create", "cannot touch", "could not create", "for writing",
        "output file",   "tee: ",        ", mkdir '",        NULL
    };
    bool is_push = strstr(line->text, "to be a git repository") &&
                   evidence_mentions(inquiry->evidence, "push");

    return is_push || has_any(line, signs) || script_redirects_to(inquiry->evidence->argv, printed)
               ? NEED_FOLDER
               : NEED_READ;
}

static bool is_sure_of(const struct inquiry *inquiry, const char *printed)
{
    return printed[0] == '/' || !script_may_have_moved(inquiry->evidence->argv, printed);
}

/* A module is named from the file that wants it, which is known only if that is the command. */
static bool is_from_start(const struct inquiry *inquiry, const char *printed)
{
    AUTO_FREE char *lower = lower_case(printed, strlen(printed));

    return printed[0] == '/' || evidence_mentions(inquiry->evidence, lower);
}

/* After a `cd`, a path that leads upwards need not leave the workspace. */
static char *resolve(const struct inquiry *inquiry, const char *printed)
{
    if (str_starts(printed, "..") && !is_sure_of(inquiry, printed))
        return NULL;
    return layout_resolve(&inquiry->layout, printed);
}

static void resolve_all(const struct inquiry *inquiry, const struct strv *printed,
                        struct strv *paths)
{
    STRV_FOREACH (name, printed) {
        char *path = resolve(inquiry, *name);
        if (path)
            strv_take(paths, path);
    }
}

void inquire_into_program(struct inquiry *inquiry, const char *name)
{
    const struct evidence *evidence = inquiry->evidence;

    if (evidence->explain_program) {
        hints_add(inquiry->hints, evidence->explain_program(evidence->data, name));
    } else if (strchr(name, '/') && inquiry_layout(inquiry)) {
        AUTO_FREE char *path = resolve(inquiry, name);
        if (path)
            explain_missing(inquiry, path, NEED_READ);
    }
}

void inquire_into_paths(struct inquiry *inquiry, enum clue clue, const struct line *line)
{
    AUTO_STRV struct strv printed = { 0 };
    AUTO_STRV struct strv paths = { 0 };

    line_find_paths(line, &printed);
    if (clue == CLUE_NO_PROGRAM) {
        if (printed.count > 0)
            inquire_into_program(inquiry, printed.items[printed.count - 1]);
        return;
    }
    if (clue == CLUE_NOT_FOUND && printed.count > 0 && is_from_start(inquiry, printed.items[0]))
        clue = CLUE_MISSING;
    if (clue != CLUE_NOT_FOUND && printed.count > 0 && inquiry_layout(inquiry))
        resolve_all(inquiry, &printed, &paths);
    if (paths.count == 0) {
        inquiry->has_unexplained_write |= clue == CLUE_READ_ONLY;
        return;
    }
    if (clue <= CLUE_BUSY && explain_removal(inquiry, paths.items[0], line))
        return;
    STRV_FOREACH (path, &paths)
        if (explain_guard(inquiry, clue, *path))
            return;
    if (clue == CLUE_READ_ONLY)
        explain_read_only(inquiry, paths.items[0], is_sure_of(inquiry, printed.items[0]));
    else if (clue == CLUE_DENIED)
        explain_denied(inquiry, paths.items[0], line);
    else if (clue == CLUE_BUSY)
        explain_busy(inquiry, paths.items[paths.count - 1]);
    else if (clue == CLUE_MISSING)
        explain_missing(inquiry, paths.items[0], find_need(inquiry, line, printed.items[0]));
}
