/* The hints about files. */
#include "lib/hints/inquiry.h"

#include <libgen.h>
#include <string.h>

static bool has_gap(const struct inquiry *inquiry, const char *kind)
{
    return str_equal(text_in(inquiry->evidence->repository_gap, "kind"), kind);
}

static const char *gap_path(const struct inquiry *inquiry)
{
    return text_in(inquiry->evidence->repository_gap, "path");
}

/* A stage has no hidden files, where another jail has ones that cannot be opened. */
static bool explain_guard(struct inquiry *inquiry, enum clue clue, const char *path)
{
    size_t length = 0;
    enum place place = layout_find(&inquiry->layout, path, &length);
    AUTO_FREE char *guard = must(strndup(path, length));
    bool (*host_has)(const char *) = inquiry->evidence->host_has;
    bool is_write = clue == CLUE_READ_ONLY || clue == CLUE_BUSY;

    if (clue == CLUE_MISSING && (!inquiry->layout.is_staged || (host_has && !host_has(path))))
        return false;
    if (clue == CLUE_READ_ONLY && has_gap(inquiry, "staged") && *gap_path(inquiry) == '/' &&
        path_within(path, gap_path(inquiry)))
        inquiry_say(inquiry, HINT_GIT_STAGED, gap_path(inquiry), NULL);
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

static void explain_read_only(struct inquiry *inquiry, const char *path)
{
    size_t length = 0;
    enum place place = layout_find(&inquiry->layout, path, &length);
    AUTO_FREE char *folder = must(strndup(path, length));
    AUTO_FREE char *copy = must_strdup(path);
    const char *parent = dirname(copy);

    if (place == PLACE_READ_ONLY_WORKSPACE)
        inquiry_say(inquiry, HINT_READ_ONLY_WORKSPACE, inquiry->layout.policy, NULL);
    else if (place == PLACE_READABLE)
        inquiry_say(inquiry, HINT_READ_ONLY_GRANT, folder, NULL);
    else if (place == PLACE_SYSTEM)
        inquiry_say(inquiry, HINT_SYSTEM_FOLDER, folder, NULL);
    else if (place == PLACE_OUTSIDE && path_within(path, "/etc"))
        inquiry_say(inquiry, HINT_SYSTEM_FOLDER, "/etc", NULL);
    else if (place == PLACE_OUTSIDE) /* never a whole top folder */
        inquiry_say(inquiry, HINT_NOT_GRANTED, path, strchr(parent + 1, '/') ? parent : path);
    else if (place == PLACE_WRITABLE) /* the tool may have named it from another folder */
        inquiry->has_unexplained_write = true;
}

/* A system file's mode refuses a write before its mount does. */
static void explain_denied(struct inquiry *inquiry, const char *path, const struct line *line)
{
    static const char *const signs_of_writing[] = { "creat", "writ", "touch", "remov", "Errno" };
    size_t length = 0;
    enum place place = layout_find(&inquiry->layout, path, &length);
    bool is_system = place == PLACE_SYSTEM || (place == PLACE_OUTSIDE && path_within(path, "/etc"));

    for (size_t i = 0; is_system && i < ARRAY_LEN(signs_of_writing); i++)
        if (strstr(line->text, signs_of_writing[i]))
            explain_read_only(inquiry, path);
}

/* The folders on the way to a guard are mounts, as is each grant. */
static void explain_busy(struct inquiry *inquiry, const char *path)
{
    size_t length = 0;

    if (layout_find(&inquiry->layout, path, &length) == PLACE_WRITABLE && path[length])
        inquiry_say(inquiry, HINT_PINNED, path, NULL);
}

static void explain_missing(struct inquiry *inquiry, const char *path)
{
    bool (*host_has)(const char *) = inquiry->evidence->host_has;
    size_t length = 0;
    enum place place = layout_find(&inquiry->layout, path, &length);

    if (place != PLACE_OUTSIDE && place != PLACE_SCRATCH)
        return;
    if (host_has && host_has(path))
        inquiry_say(inquiry, HINT_OUTSIDE, path, path);
    else if (!host_has &&
             (place == PLACE_OUTSIDE || layout_is_beside_grant(&inquiry->layout, path, length)))
        inquiry_say(inquiry, HINT_MAYBE_OUTSIDE, path, NULL);
}

/* After a `cd`, a path that leads upwards need not leave the workspace. */
static char *resolve(const struct inquiry *inquiry, const char *printed)
{
    if (str_starts(printed, "..") && evidence_mentions(inquiry->evidence, "cd "))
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
            explain_missing(inquiry, path);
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
    if (printed.count > 0 && inquiry_layout(inquiry))
        resolve_all(inquiry, &printed, &paths);
    if (paths.count == 0) {
        inquiry->has_unexplained_write |= clue == CLUE_READ_ONLY;
        return;
    }
    STRV_FOREACH (path, &paths)
        if (explain_guard(inquiry, clue, *path))
            return;
    if (clue == CLUE_READ_ONLY)
        explain_read_only(inquiry, paths.items[0]);
    else if (clue == CLUE_DENIED)
        explain_denied(inquiry, paths.items[0], line);
    else if (clue == CLUE_BUSY)
        explain_busy(inquiry, paths.items[paths.count - 1]);
    else if (clue == CLUE_MISSING)
        explain_missing(inquiry, paths.items[0]);
}

static void explain_subfolder(struct inquiry *inquiry)
{
    const char *top = gap_path(inquiry);
    const struct layout *layout = inquiry_layout(inquiry);
    AUTO_FREE char *start = layout ? layout_resolve(layout, ".") : NULL;
    const char *below = *top == '/' && start && path_within(start, top) ? start + strlen(top) : "";

    below += *below == '/';
    inquiry_say(inquiry, HINT_GIT_SUBFOLDER, *top ? top : "TOP", *below ? below : "SUBFOLDER");
}

void inquire_into_repository(struct inquiry *inquiry)
{
    if (has_gap(inquiry, "subfolder"))
        explain_subfolder(inquiry);
    else if (has_gap(inquiry, "unlinked"))
        inquiry_say(inquiry, HINT_GIT_UNLINKED, NULL, NULL);
    else if (has_gap(inquiry, "ceiling"))
        inquiry_say(inquiry, HINT_GIT_CEILING, gap_path(inquiry), NULL);
    else if (has_gap(inquiry, "moved"))
        inquiry_say(inquiry, HINT_GIT_MOVED, NULL, NULL);
}
