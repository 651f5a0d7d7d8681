/* Who the worker is at each moment. Capabilities change only when named, never with the uid.
 * A rootless worker keeps its ids, and changes only its capabilities. */
#pragma once

#include "lib/base/error.h"

#include <linux/capability.h>

#define CAPABILITY(name) (UINT64_C(1) << (name))

struct credentials {
    uid_t real_uid, uid; /* real and saved; effective */
    uid_t saved_uid;     /* if that is to be a third */
    gid_t gid;
    const gid_t *groups;
    size_t group_count;
    uint64_t capabilities; /* effective */
    bool for_good;         /* the other capabilities cannot be taken back */
};

/* Fixes the rule above for this process and its children, and empties the bounding set. */
int credentials_init(struct error *err);
int credentials_become(const struct credentials *who, struct error *err);
int credentials_become_root(struct error *err);
