/* The cgroup of one jail, or of its proxy. None is used twice. */
#pragma once

#include "daemon/server/admission/account.h"

struct leaf {
    int fd;
    char name[32];
    struct account *tenant;
    unsigned removal_tries;
};

/* It is named "KIND-NUMBER". The number is a handle of the monitor's, so no server repeats it. */
int leaf_new(struct account *tenant, const char *kind, uint64_t number, const struct limits *limits,
             struct leaf **ret_leaf, struct error *err);
void leaf_print_path(const struct leaf *leaf, char *path,
                     size_t size); /* below its caller's cgroup */
void leaf_kill(const struct leaf *leaf);

/* After its processes have been reaped. Accepts NULL. */
void leaf_free(struct leaf *leaf);

/* Removes the cgroups that an earlier server left, as they empty. */
void leaves_sweep(void);
