#include "daemon/monitor/handles.h"

#include "daemon/monitor/carry.h"

#include <search.h>

static void *trees[HANDLE_KINDS];
static uint64_t last;

static int compare(const void *a, const void *b)
{
    const struct handle *first = a, *second = b;

    return (first->number > second->number) - (first->number < second->number);
}

void handles_add(enum handle_kind kind, struct handle *handle)
{
    handle->number = ++last;
    handles_put(kind, handle);
}

void handles_put(enum handle_kind kind, struct handle *handle)
{
    must(tsearch(handle, &trees[kind], compare));
}

void *handles_find(enum handle_kind kind, uint64_t number)
{
    void **node = tfind(&(struct handle){ number }, &trees[kind], compare);

    return node ? *node : NULL;
}

void handles_remove(enum handle_kind kind, struct handle *handle)
{
    tdelete(handle, &trees[kind], compare);
}

void handles_clear(enum handle_kind kind, void (*release)(void *handle))
{
    tdestroy(trees[kind], release);
    trees[kind] = NULL;
}

void handles_carry(void)
{
    last = carry_number("last-handle", last);
}
