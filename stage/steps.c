#include "stage/steps.h"

#include "stage/copy.h"
#include "stage/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(struct side) == 48, "this is a stored format");

void steps_add(struct steps *steps, const struct change *change, const char *fresh)
{
    if (steps->count % 1024 == 0)
        steps->items = must(reallocarray(steps->items, steps->count + 1024, sizeof(struct step)));
    steps->items[steps->count++] = (struct step){ must_strdup(change->path), must_strdup(fresh),
                                                  change->old, change->new, change->is_protected };
}

void steps_done(struct steps *steps)
{
    for (size_t i = 0; i < steps->count; i++) {
        free(steps->items[i].path);
        free(steps->items[i].fresh);
    }
    free(steps->items);
    *steps = (struct steps){ 0 };
}

int steps_save(const struct steps *steps, struct error *err)
{
    struct pack pack = { 0 };

    pack_bytes(&pack, &steps->applied, sizeof(steps->applied));
    pack_bytes(&pack, &(uint8_t){ steps->leans_on_host }, 1);
    for (const struct step *step = steps->items; step < steps->items + steps->count; step++) {
        pack_bytes(&pack, &step->old, sizeof(step->old));
        pack_bytes(&pack, &step->new, sizeof(step->new));
        pack_bytes(&pack, &(uint8_t){ step->is_protected }, 1);
        pack_string(&pack, step->path);
        pack_string(&pack, step->fresh);
    }
    int r = files_replace(CLERK_NOTES_FD, STAGE_PREPARING, pack.data, pack.size, steps->count > 0);
    free(pack.data);
    return r < 0 ? error_system(err, -r, "note the commit's steps") : 0;
}

static bool unpack_flag(struct unpack *from)
{
    uint8_t flag;

    unpack_bytes(from, &flag, 1);
    return flag != 0;
}

int steps_parse(struct steps *steps, const char *bytes, size_t size)
{
    struct unpack from = { .at = bytes, .left = size };

    *steps = (struct steps){ 0 };
    if (size == 0) /* one without steps is not flushed, so a power cut may leave it empty */
        return 0;
    unpack_bytes(&from, &steps->applied, sizeof(steps->applied));
    steps->leans_on_host = unpack_flag(&from);
    while (from.left > 0 && !from.bad) {
        struct change change = { 0 };
        unpack_bytes(&from, &change.old, sizeof(change.old));
        unpack_bytes(&from, &change.new, sizeof(change.new));
        change.is_protected = unpack_flag(&from);
        change.path = (char *)unpack_string(&from);
        steps_add(steps, &change, unpack_string(&from));
    }
    return from.bad ? -EBADMSG : 0;
}

int steps_load(struct steps *steps, const char *name, struct error *err)
{
    struct pack bytes = { 0 };
    int r = files_read(CLERK_NOTES_FD, name, SIZE_MAX, &bytes);

    if (r == 0)
        r = steps_parse(steps, bytes.data, bytes.size);
    free(bytes.data);
    return r < 0 ? error_system(err, -r, "read the steps of an earlier commit") : 0;
}

/* Not by the time of the last change, which also moves when a step takes away a hard link. */
static bool is_same(const struct side *a, const struct side *b)
{
    if (S_ISDIR(a->mode) || !a->mode)
        return (a->mode & S_IFMT) == (b->mode & S_IFMT);
    return a->mode == b->mode && a->inode == b->inode && a->size == b->size &&
           a->modified_nsec == b->modified_nsec;
}

/* A folder and a file cannot take each other's place by a rename. */
static bool needs_room(const struct side *there, const struct side *new)
{
    return there->mode && S_ISDIR(there->mode) != S_ISDIR(new->mode);
}

static bool is_unreachable(int r)
{
    return r == -ENOENT || r == -ENOTDIR || r == -ELOOP;
}

/* A step's folder, and what that has now. A mode of 0 is nothing. */
struct site {
    int folder;
    const char *name;
    struct side there;
    bool has_fresh;
};

#define AUTO_SITE __attribute__((cleanup(site_done)))

static void site_done(struct site *site)
{
    fd_close(&site->folder);
}

static int site_open(struct site *site, const struct step *step)
{
    struct stat status = { 0 };

    *site = (struct site){ 0 };
    if ((site->folder = files_open_parent(CLERK_HOST_FD, step->path, &site->name)) < 0)
        return is_unreachable(site->folder) ? 0 : site->folder;
    if (fstatat(site->folder, site->name, &status, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        return -errno;
    site->there = side_of(&status);
    site->has_fresh = step->fresh[0] && fstatat(site->folder, basename(step->fresh), &status,
                                                AT_SYMLINK_NOFOLLOW) == 0;
    return step->fresh[0] && !site->has_fresh && errno != ENOENT ? -errno : 0;
}

static enum step_state state_at(const struct site *site, const struct step *step)
{
    const struct side *there = &site->there;
    bool is_as_it_was = is_same(there, &step->old);

    if (step->fresh[0] && !site->has_fresh)
        return is_as_it_was || !there->mode ? STEP_LOST : STEP_DONE;
    if (!step->new.mode && !there->mode)
        return STEP_DONE;
    return is_as_it_was || (!there->mode && needs_room(&step->old, &step->new)) ? STEP_DUE
                                                                                : STEP_CONFLICT;
}

/* A step that the caller has no right to must show before the first is taken. */
int step_check(const struct step *step, struct side *ret_now)
{
    AUTO_SITE struct site site;
    int r = site_open(&site, step);
    enum step_state state = state_at(&site, step);

    *ret_now = site.there;
    if (r == 0 && state != STEP_DONE && !step->new.mode &&
        faccessat(site.folder, ".", W_OK | X_OK, AT_EACCESS) < 0)
        r = -errno;
    return r < 0 ? r : (int)state;
}

/* A folder that holds a hidden file, or one that the host has just added, stays. */
static int take(const struct step *step)
{
    AUTO_SITE struct site site;
    int r = site_open(&site, step);
    enum step_state state = state_at(&site, step);
    const struct side *there = &site.there;

    if (r < 0 || state != STEP_DUE)
        return r == 0 && state == STEP_CONFLICT ? -ESTALE : r;
    if (step->new.mode && !step->fresh[0])
        return S_ISDIR(there->mode) ? copy_folder_mode(site.folder, site.name, step->new.mode) : 0;
    if (there->mode && (!step->new.mode || needs_room(there, &step->new)) &&
        unlinkat(site.folder, site.name, S_ISDIR(there->mode) ? AT_REMOVEDIR : 0) < 0)
        return !step->new.mode &&errno == ENOTEMPTY ? 0 : -errno;
    return step->fresh[0] &&
                   renameat(site.folder, basename(step->fresh), site.folder, site.name) < 0
               ? -errno
               : 0;
}

int steps_flush(const struct steps *steps, struct error *err)
{
    bool are_few = steps->count <= FEW_STEPS && steps->applied <= FEW_STEPS;

    for (size_t i = 0; i < (are_few ? steps->count : 1); i++) {
        const char *name;
        AUTO_CLOSE int folder =
            files_open_parent(CLERK_HOST_FD, are_few ? steps->items[i].path : "", &name);
        if (is_unreachable(folder) || folder == -EACCES)
            continue;
        if (folder < 0 || ((are_few ? fsync(folder) : syncfs(folder)) < 0 && errno != EINVAL))
            return error_system(err, folder < 0 ? -folder : errno,
                                "flush the workspace to its disk");
    }
    return 0;
}

int steps_take(const struct steps *steps, struct error *err)
{
    for (const struct step *step = steps->items; step < steps->items + steps->count; step++) {
        int r = take(step);
        if (r < 0) {
            error_set(
                err, EIO, "the commit is half done, and goes on when it is run again: %.800s: %s",
                step->path, r == -ESTALE ? "the host has just changed it" : strerrordesc_np(-r));
            return error_of_kind(err, ERROR_FILE_FAILED);
        }
    }
    return steps_flush(steps, err);
}

int steps_abandon(const struct steps *steps, const char *name, struct error *err)
{
    for (const struct step *step = steps->items; step < steps->items + steps->count; step++) {
        AUTO_SITE struct site site;
        int r = site_open(&site, step);
        if (r == 0 && site.has_fresh)
            r = files_remove(site.folder, basename(step->fresh));
        if (r < 0)
            return error_system(err, -r, "remove %.800s", step->fresh);
    }
    return unlinkat(CLERK_NOTES_FD, name, 0) < 0
               ? error_system(err, errno, "forget the commit's steps")
               : 0;
}
