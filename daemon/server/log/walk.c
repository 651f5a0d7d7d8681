#include "daemon/server/log/walk.h"

/* Spans that are read in one go. */
struct stretch {
    const struct walk *walk;
    uint64_t end;
    bool stopped; /* by the walk's visitor */
};

bool span_has_end_since(const struct span *span, uint64_t since_usec)
{
    return span->newest_usec >= since_usec;
}

bool span_has_chosen_id_since(const struct span *span, uint64_t since_usec)
{
    return span->chosen_usec > 0 && span->chosen_usec >= since_usec;
}

bool span_is_never_wanted(UNUSED const struct span *span, UNUSED uint64_t since_usec)
{
    return false;
}

static bool is_wanted(const struct walk *walk, const struct span *span)
{
    return walk->wanted(span, walk->since_usec) &&
           (walk->until_usec == 0 || span->oldest_usec < walk->until_usec);
}

static bool stretch_visit(void *data, const struct piece *piece)
{
    struct stretch *stretch = data;

    stretch->stopped = stretch->walk->visit(stretch->walk->data, piece);
    return stretch->stopped || piece->position + piece->size >= stretch->end;
}

static bool can_skip(const struct walk *walk, const struct span *span, uint64_t position)
{
    return span->start == position && !is_wanted(walk, span);
}

static int skip(const struct walk *walk, const struct span *span, uint64_t *position)
{
    struct piece piece = { PIECE_SKIPPED, span->start, span->end - span->start, .span = span };

    *position = span->end;
    return walk->visit(walk->data, &piece);
}

/* Reads from within `span` up to the next one that is not wanted. */
static int read_stretch(const struct segment_list *list, size_t number, const struct span *span,
                        uint64_t *position, const struct walk *walk)
{
    const struct index *index = list->items[number].index;
    const struct span *last = &index->spans[index->head.span_count - 1];

    while (span < last && is_wanted(walk, span + 1))
        span++;
    struct stretch stretch = { .walk = walk, .end = span->end };
    /* What an index covers has been synced. */
    int r = segment_scan(list, number, false, position, stretch_visit, &stretch);
    return r < 0 ? r : stretch.stopped;
}

int segment_walk(const struct segment_list *list, size_t number, uint64_t *position,
                 const struct walk *walk)
{
    const struct index *index = list->items[number].index;
    int r = 0;

    *position = MAX(*position, list->items[number].start);
    if (index && can_skip(walk, &index->head.whole, *position))
        r = skip(walk, &index->head.whole, position);
    for (size_t i = 0;
         index && *position < index->head.whole.end && i < index->head.span_count && r == 0; i++) {
        const struct span *span = &index->spans[i];
        if (can_skip(walk, span, *position))
            r = skip(walk, span, position);
        else if (*position < span->end)
            r = read_stretch(list, number, span, position, walk);
    }
    return r != 0 ? r : segment_scan(list, number, walk->sync, position, walk->visit, walk->data);
}

uint64_t piece_damaged_bytes(const struct piece *piece)
{
    if (piece->kind == PIECE_SKIPPED)
        return piece->span->damaged_bytes;
    return piece->kind == PIECE_RECORD || piece->kind == PIECE_TORN ? 0 : piece->size;
}

uint64_t piece_first_end_usec(const struct piece *piece)
{
    if (piece->kind == PIECE_SKIPPED)
        return piece->span->first_usec;
    return piece->kind == PIECE_RECORD && piece->record.type == RECORD_END ? piece->record.at_usec
                                                                           : 0;
}
