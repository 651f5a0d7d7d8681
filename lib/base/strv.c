#include "lib/base/strv.h"

#include <stdlib.h>
#include <string.h>

void strv_take(struct strv *list, char *owned)
{
    size_t used = list->count + 1; /* with the final NULL; the capacity is a power of two */

    if ((used & (used - 1)) == 0)
        list->items = must(reallocarray(list->items, 2 * used, sizeof(char *)));
    list->items[list->count++] = owned;
    list->items[list->count] = NULL;
}

void strv_add(struct strv *list, const char *text)
{
    strv_take(list, must_strdup(text));
}

void strv_add_all(struct strv *list, const struct strv *more)
{
    STRV_FOREACH (item, more)
        strv_add(list, *item);
}

bool strv_contains(const struct strv *list, const char *text)
{
    STRV_FOREACH (item, list)
        if (str_equal(*item, text))
            return true;
    return false;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strv_sort(struct strv *list)
{
    if (list->count > 0)
        qsort((void *)list->items, list->count, sizeof(char *), by_text);
}

char **strv_search(const struct strv *sorted, const char *text)
{
    if (sorted->count == 0)
        return NULL;
    return (char **)bsearch((void *)&text, (void *)sorted->items, sorted->count, sizeof(char *),
                            by_text);
}

bool path_within_any(const char *path, const struct strv *folders)
{
    STRV_FOREACH (folder, folders)
        if (path_within(path, *folder))
            return true;
    return false;
}

bool path_above_any(const char *path, const struct strv *paths)
{
    STRV_FOREACH (below, paths)
        if (path_within(*below, path))
            return true;
    return false;
}

bool strv_equal(const struct strv *a, const struct strv *b)
{
    bool equal = a->count == b->count;

    for (size_t i = 0; equal && i < a->count; i++)
        equal = str_equal(a->items[i], b->items[i]);
    return equal;
}

void strv_done(struct strv *list)
{
    STRV_FOREACH (item, list)
        free(*item);
    free(list->items);
    *list = (struct strv){ 0 };
}
