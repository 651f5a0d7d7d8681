/* Counts what has changed in a stage since it was last counted, for a receipt. */

#include "stage/scan.h"
#include "stage/verbs.h"

#include <string.h>
#include <unistd.h>

static void add(struct stage_counts *counts, enum change_kind kind, bool is_protected)
{
    counts->added += kind == ADDED;
    counts->modified += kind == MODIFIED;
    counts->deleted += kind == DELETED;
    counts->protected += is_protected;
}

static bool is_as_before(const struct sighting *now, const struct sighting *before)
{
    return now->new_mode == before->new_mode && now->inode == before->inode &&
           now->changed_nsec == before->changed_nsec;
}

/* The host has added a file to a folder that an earlier call has removed. */
static bool is_hosts_doing(const struct scan *scan, const struct change *change)
{
    return change->is_conflict && !change->new.mode &&
           change->sighting.since_nsec < scan->seen.opened_nsec && !change->new.changed_nsec;
}

/* What the call has done to a path that the stage had changed already. */
static enum change_kind further(const struct sighting *before, bool is_there)
{
    return !is_there ? DELETED : before->new_mode ? MODIFIED : ADDED;
}

int verb_count(const json_t *request UNUSED, struct error *err)
{
    struct stage_counts counts = { .state = COUNT_DONE };
    AUTO_SCAN struct scan scan;

    if (scan_make(&scan, err) < 0)
        return -err->code;
    AUTO_FREE bool *is_still_there = must_calloc(scan.seen.count, sizeof(bool));
    bool is_all_as_noted = scan.count == scan.seen.count;
    for (const struct change *change = scan.items; change < scan.items + scan.count; change++) {
        const struct sighting *before = seen_find(&scan.seen, change->sighting.key);
        counts.pending += change->is_listed;
        is_all_as_noted &= before && memcmp(before, &change->sighting, sizeof(*before)) == 0;
        if (before)
            is_still_there[before - scan.seen.items] = true;
        if (!before && change->is_listed && !is_hosts_doing(&scan, change))
            add(&counts, change->kind, change->is_protected);
        else if (before && (change->is_listed || before->is_listed) &&
                 !is_as_before(&change->sighting, before))
            add(&counts, further(before, change->new.mode), change->is_protected);
    }
    for (size_t i = 0; i < scan.seen.count; i++) {
        const struct sighting *before = &scan.seen.items[i];
        if (!is_still_there[i] && before->is_listed && (before->old_mode || before->new_mode))
            add(&counts, further(before, before->old_mode), before->is_protected);
    }
    if (!is_all_as_noted && scan_save(&scan, err) < 0)
        return -err->code;
    int r = write_all(STDOUT_FILENO, &counts, sizeof(counts));
    return r < 0 ? error_system(err, -r, "tell the counts") : 0;
}
