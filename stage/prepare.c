#include "stage/prepare.h"

#include "stage/copy.h"
#include "stage/files.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct preparation {
    const struct scan *scan;
    char **fresh; /* for each change: where its new side is written, or NULL */
    void *twins;  /* for each file with several names, the first that is on the host */
    uint32_t mark;
};

static bool is_applied(const struct change *change)
{
    return change->kind != UNCHANGED && !change->is_held;
}

/* A new folder is filled under its own name, so that all of it arrives by one rename. */
// NOLINTNEXTLINE(misc-no-recursion): as deep as the scan
static void plan(struct preparation *p, size_t index, const char *fresh_parent, struct steps *steps)
{
    const struct change *change = &p->scan->items[index];
    const char *name = basename(change->path);
    bool is_written = is_applied(change) && change->new.mode &&
                      !(S_ISDIR(change->new.mode) && S_ISDIR(change->old.mode));

    if (is_written && fresh_parent)
        p->fresh[index] = files_join(fresh_parent, name);
    else if (is_written)
        p->fresh[index] = must_printf("%.*s.tooljail-%08x-%zu", (int)(name - change->path),
                                      change->path, p->mark, index);
    for (size_t i = index + 1; i < change->end; i = p->scan->items[i].end)
        plan(p, i, S_ISDIR(change->new.mode) ? p->fresh[index] : NULL, steps);
    if (is_applied(change) && !fresh_parent)
        steps_add(steps, change, is_written ? p->fresh[index] : "");
    steps->leans_on_host |= is_written && change->level == HOST_LEVEL;
    steps->applied += is_applied(change) && change->is_listed;
}

static int by_inode(const void *a, const void *b)
{
    const struct side *left = &((const struct change *)a)->new,
                      *right = &((const struct change *)b)->new;

    if (left->device != right->device)
        return left->device < right->device ? -1 : 1;
    return (left->inode > right->inode) - (left->inode < right->inode);
}

/* A second name for a protected file would let later calls write to that. */
static const struct change *first_twin(struct preparation *p, const struct change *change)
{
    if (S_ISDIR(change->new.mode) || change->new.links < 2 || change->is_protected)
        return change;
    return *(const struct change **)must(tsearch(change, &p->twins, by_inode));
}

static int write_new_sides(struct preparation *p, bool syncs, struct error *err)
{
    const struct scan *scan = p->scan;

    for (const struct change *change = scan->items; change < scan->items + scan->count; change++)
        if (change->is_level && change->old.links == 1)
            first_twin(p, change);
    for (size_t i = 0; i < scan->count; i++) {
        const struct change *change = &scan->items[i],
                            *twin = p->fresh[i] ? first_twin(p, change) : NULL;
        if (!twin)
            continue;
        const char *written = p->fresh[twin - scan->items];
        int r = twin == change ? copy_change(change, CLERK_HOST_FD, p->fresh[i], syncs)
                               : copy_link(CLERK_HOST_FD, written ? written : twin->path,
                                           CLERK_HOST_FD, p->fresh[i]);
        if (r < 0) {
            error_system(err, -r, "nothing was committed: write %.800s", change->path);
            return error_of_kind(err, r == -EACCES || r == -EPERM || r == -EROFS
                                          ? ERROR_FILE_DENIED
                                          : ERROR_FILE_FAILED);
        }
    }
    return 0;
}

static bool holds_any(const struct scan *scan, size_t index)
{
    for (size_t i = index; i < scan->items[index].end; i++)
        if (scan->items[i].is_held)
            return true;
    return false;
}

static int mark_deleted(int layer, const char *path)
{
    const char *name;
    AUTO_CLOSE int folder = files_open_parent(layer, path, &name);

    return folder < 0 ? folder : mknodat(folder, name, S_IFCHR, 0) < 0 ? -errno : 0;
}

/* It has no marks, and so does not lean on any folder that the commit changes. */
static int write_next_layer(const struct scan *scan, struct error *err)
{
    int r = files_remove(CLERK_LAYERS_FD, STAGE_NEXT);

    if (r == 0 && mkdirat(CLERK_LAYERS_FD, STAGE_NEXT, 0700) < 0)
        r = -errno;
    for (size_t i = 0; i < scan->count && r == 0;) {
        const struct change *change = &scan->items[i];
        bool is_kept = holds_any(scan, i), is_folder = S_ISDIR(change->new.mode);
        AUTO_FREE char *path = is_kept ? files_join(STAGE_NEXT, change->path) : NULL;
        AUTO_FREE char *source =
            is_kept ? must_printf("%d/%s", change->level - 1, change_source(change)) : NULL;
        if (is_kept && !change->new.mode)
            r = mark_deleted(CLERK_LAYERS_FD, path);
        else if (is_kept && !is_folder && change->level != HOST_LEVEL)
            r = copy_link(CLERK_LAYERS_FD, source, CLERK_LAYERS_FD, path);
        else if (is_kept)
            r = copy_change(change, CLERK_LAYERS_FD, path, false);
        i = is_kept && is_folder ? i + 1 : change->end;
    }
    return r < 0 ? error_system(err, -r,
                                "nothing was committed: keep the protected paths in the stage")
                 : 0;
}

static void keep(void *change UNUSED)
{
}

int prepare_commit(const struct scan *scan, struct steps *ret_steps, struct error *err)
{
    struct preparation p = { scan, must_calloc(scan->count, sizeof(char *)), .mark = arc4random() };
    struct error ignored; /* the next commit tries again */

    *ret_steps = (struct steps){ 0 };
    for (size_t i = 0; i < scan->count; i = scan->items[i].end)
        plan(&p, i, NULL, ret_steps);
    int r = write_next_layer(scan, err) < 0 ? -err->code : steps_save(ret_steps, err);
    if (r == 0 && (write_new_sides(&p, ret_steps->applied <= FEW_STEPS, err) < 0 ||
                   steps_flush(ret_steps, err) < 0)) {
        r = -err->code;
        steps_abandon(ret_steps, STAGE_PREPARING, &ignored);
    }
    if (r < 0)
        files_remove(CLERK_LAYERS_FD, STAGE_NEXT);
    tdestroy(p.twins, keep);
    for (size_t i = 0; i < scan->count; i++)
        free(p.fresh[i]);
    free(p.fresh);
    return r;
}
