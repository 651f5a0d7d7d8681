/* seccomp filters, compiled once from the lists in policies/syscalls. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/pack.h"

#define FILTER_CALLS_MAX 1024

struct filter {
    char *name;
    /* Sealed memfds of struct sock_filter. Both forbid the setuid bit; the second, for calls whose
     * files land as group 0, forbids the setgid bit too. */
    int program_fd, root_group_program_fd;
    uint32_t watchdog_bytes; /* both start with a stage that a jail with memory.max leaves out */
    bool has_sockets; /* more than stream pairs are allowed: the call needs its own network */
    bool has_fatal;
    bool fatal[FILTER_CALLS_MAX]; /* by number: being forbidden this call ends the call */
};

struct filter_set {
    struct filter *items;
    size_t count;
};

/* Compiles FOLDER/syscalls/NAME.list of each folder; a missing folder is skipped, and a name in a
 * later folder replaces the same name in an earlier one. The first folder is part of the
 * installation, like this program; only root may be able to change the others. */
int filter_set_load(const struct strv *folders, struct filter_set *ret_set, struct error *err);
const struct filter *filter_set_find(const struct filter_set *set, const char *name,
                                     struct error *err); /* NULL: EINVAL, with the nearest name */
void filter_set_done(struct filter_set *set);

/* Both return a negative errno. `set` needs filter_set_done in either case. */
int filter_set_pack(const struct filter_set *set, struct pack *pack);
int filter_set_unpack(struct unpack *from, struct filter_set *set);

char *filter_call_name(int number); /* the caller frees it */
