#include "lib/hints/excerpt.h"

#include <stdlib.h>
#include <string.h>

void excerpt_add(struct excerpt *excerpt, const void *bytes, size_t size)
{
    size_t fitting = MIN(size, EXCERPT_MAX - excerpt->size);

    if (size == 0)
        return;
    if (!excerpt->bytes)
        excerpt->bytes = must(malloc(EXCERPT_MAX));
    memcpy(excerpt->bytes + excerpt->size, bytes, fitting);
    excerpt->size += fitting;
    if (fitting == size)
        return;

    char *tail = excerpt->bytes + EXCERPT_HEAD;
    size_t added = MIN(size - fitting, EXCERPT_TAIL);
    memmove(tail, tail + added, EXCERPT_TAIL - added);
    memcpy(tail + EXCERPT_TAIL - added, (const char *)bytes + size - added, added);
    excerpt->has_gap = true;
}

void excerpt_done(struct excerpt *excerpt)
{
    free(excerpt->bytes);
    *excerpt = (struct excerpt){ 0 };
}

static char *copy_plain(char *to, const char *from, const char *end)
{
    for (; from < end; from++) {
        if (*from == '\033' && from + 1 < end && from[1] == '[') {
            for (from += 2; from < end && *from >= ' ' && *from < '@';)
                from++;
            if (from == end)
                break;
        } else {
            *to++ = (char)(*from == '\0' || *from == '\r' ? '\n' : *from);
        }
    }
    return to;
}

char *excerpt_text(const struct excerpt *excerpt)
{
    char *text = must(malloc(excerpt->size + 1)), *end = text;
    const char *bytes = excerpt->bytes;

    if (excerpt->has_gap) {
        const char *head_end = memrchr(bytes, '\n', EXCERPT_HEAD);
        const char *tail = memchr(bytes + EXCERPT_HEAD, '\n', EXCERPT_TAIL);
        if (head_end)
            end = copy_plain(end, bytes, head_end);
        if (tail)
            end = copy_plain(end, tail, bytes + EXCERPT_MAX);
    } else if (bytes) {
        end = copy_plain(end, bytes, bytes + excerpt->size);
    }
    *end = '\0';
    return text;
}
