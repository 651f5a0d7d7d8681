/* A growing list of owned strings. Zeroed means empty; otherwise `items` ends with NULL. */
#pragma once

#include "lib/base/util.h"

struct strv {
    char **items;
    size_t count;
};

#define AUTO_STRV __attribute__((cleanup(strv_done)))
// NOLINTNEXTLINE(bugprone-macro-parentheses): `item` is a name to declare
#define STRV_FOREACH(item, list) for (char **item = (list)->items; (item) && *(item); (item)++)

void strv_take(struct strv *list, char *owned);
void strv_add(struct strv *list, const char *text);
void strv_add_all(struct strv *list, const struct strv *more);
bool strv_contains(const struct strv *list, const char *text);
bool strv_equal(const struct strv *a, const struct strv *b);
void strv_sort(struct strv *list);
char **strv_search(const struct strv *sorted, const char *text); /* its item, or NULL */
void strv_done(struct strv *list);

/* Whether `path` is one of the list or lies below one; whether it is one or lies above one. */
bool path_within_any(const char *path, const struct strv *folders);
bool path_above_any(const char *path, const struct strv *paths);
