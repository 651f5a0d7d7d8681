#include "stage/dating.h"

/* The overlay copies up what a tool only touches, and every folder above what it changes. Where
 * only the host has gone on since, the copy is no change. */
bool dating_is_mere_copy(const struct change *change, const struct sighting *before)
{
    const struct side *old = &change->old, *new = &change->new;

    if (!before || !new->mode)
        return false;
    if (S_ISDIR(new->mode))
        return S_ISDIR(old->mode) && S_ISDIR(before->old_mode) &&
               LANDED_MODE(before->old_mode) == LANDED_MODE(new->mode);
    return before->change == UNCHANGED && !S_ISDIR(old->mode) && before->inode == new->inode &&
           before->changed_nsec == new->changed_nsec &&
           (old->inode != before->old_inode || old->changed_nsec > before->since_nsec);
}

/* A folder's times move with every name in it, and those are looked at themselves. One that only
 * one side has made or removed meanwhile costs the host nothing. */
static bool is_conflict(const struct change *change, const struct sighting *before)
{
    const struct side *old = &change->old;
    bool is_newer = old->mode && old->changed_nsec > change->sighting.since_nsec;

    if (before && (before->old_mode & S_IFMT) != (old->mode & S_IFMT))
        return old->mode || !S_ISDIR(before->old_mode) || !S_ISDIR(change->new.mode);
    if (!S_ISDIR(old->mode))
        return is_newer || (old->mode && change->sighting.is_stale);
    return S_ISDIR(change->new.mode) &&
           (before ? before->old_mode != old->mode
                   : is_newer && old->changed_nsec != old->modified_nsec);
}

/* A path that the notes lack is of the present use, unless a crash has cost them. */
static int64_t first_since(const struct scan *scan, const struct folder *parent,
                           const struct change *change)
{
    int64_t since = MIN(scan->seen.opened_nsec, parent->covers_nsec);

    return parent->covers_nsec == NEVER && change->new.changed_nsec > 0
               ? MIN(since, change->new.changed_nsec)
               : since;
}

void dating_note(const struct scan *scan, const struct folder *parent,
                 const struct sighting *before, bool shows_host, struct change *change)
{
    const struct side *old = &change->old, *new = &change->new;
    struct sighting *now = &change->sighting;
    int64_t since = first_since(scan, parent, change);
    bool keeps_old = before && !change->is_level;

    now->since_nsec = before ? before->since_nsec : since;
    if (change->is_level) /* the stage has what the host has */
        now->since_nsec = MAX(now->since_nsec, old->changed_nsec);
    now->covers_nsec = shows_host                               ? NEVER
                       : before && before->covers_nsec != NEVER ? before->covers_nsec
                                                                : since;
    now->old_mode = keeps_old ? before->old_mode : old->mode;
    now->old_inode = keeps_old && !S_ISDIR(old->mode) ? before->old_inode : old->inode;
    now->is_stale =
        !change->is_level &&
        (before ? before->is_stale || before->old_inode != old->inode : parent->is_moved_in);
    now->is_new = !shows_host && S_ISDIR(new->mode) &&
                  (parent->is_new || (before ? before->is_new : !old->mode));
    now->new_mode = new->mode;
    now->inode = S_ISDIR(new->mode) ? 0 : new->inode;
    now->changed_nsec = S_ISDIR(new->mode) || !new->mode ? 0 : new->changed_nsec;
    change->is_conflict = change->kind != UNCHANGED && is_conflict(change, before);
}

/* A rename moves only the folder's own time of change. */
bool dating_is_moved_in(const struct scan *scan, const struct folder *parent,
                        const struct change *change)
{
    const struct sighting *before = seen_find(&scan->seen, change->sighting.key);
    const struct side *old = &change->old;
    bool is_other = before
                        ? before->old_inode != old->inode
                        : parent->covers_nsec != NEVER || old->changed_nsec != old->modified_nsec;

    return parent->is_moved_in ||
           (is_other &&
            old->changed_nsec > MIN(scan->seen.opened_nsec, change->sighting.covers_nsec));
}
