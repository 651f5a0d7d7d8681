/* The paths that a session has to keep protected or hidden, whether or not they exist. */
#pragma once

#include "worker/base/jail.h"

struct guard {
    char *path;
    bool hides;
    bool was_held, is_held; /* at some time; at the last look */
    bool is_settled;        /* what is there now may stay */
    bool has_links;         /* where they lead is guarded too */
    bool has_warned;        /* that this cannot be done */
};

struct guard_list {
    struct guard *items;
    size_t count;
};

void guard_list_make(struct guard_list *list, const struct mount_plan *plan);
struct guard *guard_list_add(struct guard_list *list, const char *path, bool hides);
struct guard *guard_list_find(const struct guard_list *list, const char *path, bool hides);
