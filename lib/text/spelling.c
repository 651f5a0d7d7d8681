#include "lib/text/spelling.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#define WORD_MAX 64
#define LISTED_MAX 24

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Edit distance that ignores case and counts two swapped neighbours as one edit. */
static size_t distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    uint8_t cost[WORD_MAX + 1][WORD_MAX + 1];

    for (size_t i = 0; i <= a_length; i++)
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    return cost[a_length][b_length];
}

const char *spelling_nearest(const char *word, const char *const *candidates, size_t count)
{
    size_t length = strlen(word), best = SIZE_MAX;
    const char *nearest = NULL;

    for (size_t i = 0; i < count && length <= WORD_MAX; i++) {
        size_t other = strlen(candidates[i]);
        if (other > WORD_MAX)
            continue;
        size_t edits = distance(word, length, candidates[i], other);
        bool part = MIN(length, other) >= 3 &&
                    (strcasestr(word, candidates[i]) || strcasestr(candidates[i], word));
        if (edits < best && (part || edits <= (MAX(length, other) + 1) / 3)) {
            best = edits;
            nearest = candidates[i];
        }
    }
    return nearest;
}

int spelling_refuse(struct error *err, const char *what, const char *word,
                    const char *const *candidates, size_t count)
{
    const char *nearest = spelling_nearest(word, candidates, count);

    if (nearest)
        return error_set(err, EINVAL, "unknown %s \"%.64s\"; did you mean \"%s\"?", what, word,
                         nearest);
    error_set(err, EINVAL, "unknown %s \"%.64s\"", what, word);
    for (size_t i = 0; i < count && count <= LISTED_MAX; i++)
        error_set(err, EINVAL, "%s%s%s", err->message, i ? ", " : "; choose from ", candidates[i]);
    return -EINVAL;
}
