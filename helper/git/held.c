/* The names of the keys that are held back, in a form that is fit for a log. */
#include "helper/git/internal.h"

#include <stdlib.h>
#include <string.h>

#define HELD_PART_MAX 60 /* of a key's section, subsection and name */

static char *put_part(char *to, const char *begin, const char *end)
{
    size_t length = (size_t)(end - begin);

    for (size_t i = 0; i < MIN(length, HELD_PART_MAX); i++)
        *to++ = (char)(git_is_control(begin[i]) || (begin[i] & 0x80) ? '?' : begin[i]);
    return stpcpy(to, length > HELD_PART_MAX ? "..." : "");
}

/* A subsection may be a URL with a password in it. */
void git_held_add(struct strv *held, const char *key)
{
    const char *first = strchrnul(key, '.'), *last = *first ? strrchr(key, '.') : first;
    char name[3 * (HELD_PART_MAX + sizeof("..."))];
    char *to = put_part(name, key, first);

    to = strpbrk(key, ":@") ? stpcpy(to, ".*") : put_part(to, first, last);
    put_part(to, last, strchr(last, '\0'));
    strv_add(held, name);
}

void git_held_drop_repeats(struct strv *held)
{
    size_t kept = 1;

    if (held->count == 0)
        return;
    strv_sort(held);
    for (size_t i = 1; i < held->count; i++) {
        if (str_equal(held->items[i], held->items[kept - 1]))
            free(held->items[i]);
        else
            held->items[kept++] = held->items[i];
    }
    held->items[held->count = kept] = NULL;
}
