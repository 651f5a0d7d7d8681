/* The paths that a session has to keep protected or hidden, whether or not they exist. */
#pragma once

#include "worker/base/jail.h"

struct guard {
    char *path;
    bool hides;
    bool was_held, is_held; /* at some time; at the last look */
    bool has_links;         /* where they lead is guarded too */
    bool has_warned;        /* that this cannot be done */
};

struct guard_list {
    struct guard *items;
    size_t count;
};

void guard_list_make(struct guard_list *list, const struct mount_plan *plan);
