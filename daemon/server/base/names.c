#include "daemon/server/base/names.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *a, const void *b)
{
    const struct name *first = a, *second = b;

    if (first->uid != second->uid)
        return first->uid < second->uid ? -1 : 1;
    return strcmp(first->id, second->id);
}

void names_add(void **tree, struct name *name)
{
    must(tsearch(name, tree, compare));
}

void names_remove(void **tree, struct name *name)
{
    tdelete(name, tree, compare);
}

void *names_find(void *const *tree, uid_t uid, const char *id)
{
    void **node = tfind(&(struct name){ uid, id }, tree, compare);

    return node ? *node : NULL;
}

void name_choose_id(const char *chosen, char *id, size_t size)
{
    uint64_t random[2];

    if (chosen) {
        snprintf(id, size, "%s", chosen);
        return;
    }
    arc4random_buf(random, sizeof(random));
    snprintf(id, size, "%016llx%08x", (unsigned long long)random[0], (unsigned)random[1]);
}
