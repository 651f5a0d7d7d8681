/* The cgroup of one call, or of its proxy. None is used twice. */
#pragma once

#include "daemon/server/admission/account.h"

struct leaf {
    int fd;
    char name[32];
    struct account *tenant;
};

/* `kind` starts the name. */
int leaf_new(struct account *tenant, const char *kind, const struct limits *limits,
             struct leaf **ret_leaf, struct error *err);
void leaf_kill(const struct leaf *leaf);

/* After its processes have been reaped. Accepts NULL. */
void leaf_free(struct leaf *leaf);
