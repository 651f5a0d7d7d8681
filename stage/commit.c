/* Applies a stage to its workspace, so that a kill at any point loses nothing:
 *
 *   1. prepare   the note STAGE_PREPARING names the new files, and they are written beside their
 *                places. The next commit would remove them, and start again.
 *   2. apply     the note is now STAGE_APPLYING. Each file is renamed into place. The next commit
 *                would go on, and no call can use the stage until then.
 *   3. finish    the layer of what was held back replaces all others, and the note goes. */

#include "stage/checkpoints.h"
#include "stage/files.h"
#include "stage/prepare.h"
#include "stage/reply.h"
#include "stage/verbs.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define STAGE_LAST "last" /* STAGE_NEXT, once every step is taken */
#define NAMED_MAX 1000

struct commit {
    struct strv allowed, overwritten;
    json_t *held, *conflicts;
    size_t held_count, conflict_count;
    uint64_t applied;
};

static void read_paths(const json_t *request, const char *field, struct strv *paths)
{
    const json_t *list = json_object_get(request, field);

    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_is_string(json_array_get(list, i)))
            strv_take(paths, guards_tidy(json_string_value(json_array_get(list, i))));
}

static bool is_named(const struct strv *paths, const char *path)
{
    STRV_FOREACH (named, paths)
        if (relative_within(path, *named))
            return true;
    return false;
}

static void name(json_t *list, size_t *count, const struct change *change)
{
    if (++*count <= NAMED_MAX)
        json_array_append_new(list, reply_describe(change));
}

/* A new folder lands if anything in it does. An old one stays if anything in it does, and then
 * nothing can take its place; nor can anything land below a file that stays. */
// NOLINTNEXTLINE(misc-no-recursion): as deep as the scan
static void hold_back(const struct commit *commit, struct scan *scan, size_t index,
                      bool has_no_room)
{
    struct change *change = &scan->items[index];
    bool is_held = has_no_room || change->is_firm ||
                   (change->is_protected && !is_named(&commit->allowed, change->path));
    bool has_landing = false, has_held = false;

    for (size_t i = index + 1; i < change->end; i = scan->items[i].end) {
        hold_back(commit, scan, i,
                  has_no_room || (is_held && change->old.mode && !S_ISDIR(change->old.mode)));
        has_held |= scan->items[i].is_held;
        has_landing |= scan->items[i].kind != UNCHANGED && !scan->items[i].is_held;
    }
    if (change->kind == ADDED && has_landing)
        is_held = false;
    if (has_held && !S_ISDIR(change->new.mode))
        is_held = true;
    change->is_held = is_held && change->kind != UNCHANGED;
}

/* Returns 1 if there is a conflict. */
static int prepare(struct commit *commit, struct steps *ret_steps, struct error *err)
{
    AUTO_SCAN struct scan scan;

    if (scan_make(&scan, err) < 0)
        return -err->code;
    for (size_t i = 0; i < scan.count; i = scan.items[i].end)
        hold_back(commit, &scan, i, false);
    for (const struct change *change = scan.items; change < scan.items + scan.count; change++)
        if (change->is_conflict && !change->is_held &&
            !is_named(&commit->overwritten, change->path))
            name(commit->conflicts, &commit->conflict_count, change);
    return commit->conflict_count > 0 ? 1 : prepare_commit(&scan, ret_steps, err);
}

/* The host may have gone on while the files were written, or since a kill. A commit whose files
 * are lost starts again, unless it has begun to remove their sources. Returns the worst state. */
static int check(struct commit *commit, struct steps *steps, bool has_begun, struct error *err)
{
    for (struct step *step = steps->items; step < steps->items + steps->count; step++) {
        struct change change = { step->path,
                                 !step->old.mode  ? ADDED
                                 : step->new.mode ? MODIFIED
                                                  : DELETED,
                                 step->old,
                                 step->new,
                                 .is_protected = step->is_protected,
                                 .is_conflict = true };
        struct side now;
        int state = step_check(step, &now);
        if (state < 0) {
            error_system(err, -state, "%s: change %.800s",
                         has_begun ? "the commit is half done" : "nothing was committed",
                         step->path);
            return error_of_kind(err, state == -EACCES || state == -EROFS ? ERROR_FILE_DENIED
                                                                          : ERROR_FILE_FAILED);
        }
        if (state == STEP_DONE && step->fresh[0] && !has_begun)
            state = STEP_LOST;
        if (state == STEP_LOST && !(has_begun && steps->leans_on_host))
            return state;
        if (state >= STEP_CONFLICT && is_named(&commit->overwritten, step->path))
            step->old = now;
        else if (state >= STEP_CONFLICT)
            name(commit->conflicts, &commit->conflict_count, &change);
    }
    return commit->conflict_count > 0 ? STEP_CONFLICT : STEP_DUE;
}

/* Returns 1 if it is there. */
static int find_next_layer(struct error *err)
{
    int r = file_exists(CLERK_LAYERS_FD, STAGE_NEXT);

    return r < 0 ? error_system(err, -r, "see how far the commit has come") : r;
}

static int rename_note(const char *from, const char *to, bool syncs, struct error *err)
{
    AUTO_CLOSE int notes = files_open(CLERK_NOTES_FD, "", O_RDONLY | O_DIRECTORY);

    if (notes < 0 || renameat(notes, from, notes, to) < 0 || (syncs && fsync(notes) < 0))
        return error_system(err, notes < 0 ? -notes : errno, "note the commit's progress");
    return 0;
}

static int replace_layers(void)
{
    if (renameat(CLERK_LAYERS_FD, STAGE_NEXT, CLERK_LAYERS_FD, STAGE_LAST) < 0 && errno != ENOENT)
        return -errno;
    int r = file_exists(CLERK_LAYERS_FD, STAGE_LAST);
    if (r <= 0)
        return r;
    r = checkpoints_drop(0);
    return r == 0 && renameat(CLERK_LAYERS_FD, STAGE_LAST, CLERK_LAYERS_FD, "0") < 0 ? -errno : r;
}

static int apply(struct commit *commit, const struct steps *steps, struct error *err)
{
    AUTO_SCAN struct scan left = { 0 };
    int r = find_next_layer(err);

    if (r < 0 || (r > 0 && steps_take(steps, err) < 0) || layers_open(err) < 0)
        return -err->code;
    r = replace_layers();
    if (r < 0)
        return error_system(err, -r, "empty the stage");
    if (scan_make(&left, err) < 0 || scan_save(&left, err) < 0)
        return -err->code;
    for (const struct change *change = left.items; change < left.items + left.count; change++)
        if (change->is_listed)
            name(commit->held, &commit->held_count, change);
    commit->applied += steps->applied;
    unlinkat(CLERK_NOTES_FD, STAGE_OPENED, 0);
    return unlinkat(CLERK_NOTES_FD, STAGE_APPLYING, 0) < 0
               ? error_system(err, errno, "note the commit's end")
               : 0;
}

/* Finishes a commit that has begun to apply, and clears away any other. Returns 1 for a conflict.
 */
static int take_up_earlier(struct commit *commit, struct error *err)
{
    AUTO_STEPS struct steps steps = { 0 };
    int r = steps_load(&steps, STAGE_APPLYING, err);

    if (r == 0) {
        if ((r = find_next_layer(err)) < 0)
            return r;
        int state = r > 0 ? check(commit, &steps, true, err) : STEP_DUE;
        if (state != STEP_LOST)
            return state == STEP_DUE ? apply(commit, &steps, err) : MIN(state, 1);
        json_array_clear(commit->conflicts);
        commit->conflict_count = 0;
        return steps_abandon(&steps, STAGE_APPLYING, err);
    }
    if (r == -ENOENT && (r = steps_load(&steps, STAGE_PREPARING, err)) == 0)
        return steps_abandon(&steps, STAGE_PREPARING, err);
    return r == -ENOENT ? 0 : r;
}

static int commit_anew(struct commit *commit, struct error *err)
{
    AUTO_STEPS struct steps steps = { 0 };
    int r = prepare(commit, &steps, err);

    if (r != 0)
        return r;
    int state = check(commit, &steps, false, err);
    if (state != STEP_DUE) {
        struct error ignored; /* the next commit tries again */
        steps_abandon(&steps, STAGE_PREPARING, &ignored);
        files_remove(CLERK_LAYERS_FD, STAGE_NEXT);
        return state == STEP_LOST
                   ? error_set(err, EAGAIN,
                               "something has removed the commit's files from the workspace")
                   : state;
    }
    json_array_clear(commit->held);
    commit->held_count = 0;
    return rename_note(STAGE_PREPARING, STAGE_APPLYING, steps.count > 0, err) < 0
               ? -err->code
               : apply(commit, &steps, err);
}

int verb_commit(const json_t *request, struct error *err)
{
    struct commit commit = { .held = must(json_array()), .conflicts = must(json_array()) };

    read_paths(request, "allow", &commit.allowed);
    read_paths(request, "overwrite", &commit.overwritten);
    int r = take_up_earlier(&commit, err);
    if (r == 0)
        r = commit_anew(&commit, err);
    strv_done(&commit.allowed);
    strv_done(&commit.overwritten);
    json_auto_t *reply =
        json_pack("{sI sI so sI so}", "applied", (json_int_t)commit.applied, "heldCount",
                  (json_int_t)commit.held_count, "held", commit.held, "conflictCount",
                  (json_int_t)commit.conflict_count, "conflicts", commit.conflicts);
    return r < 0 ? r : reply_send(json_incref(reply), true, err);
}
