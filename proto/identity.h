/* Who a caller is. Only the monitor finds this out; the server and the worker are told. */
#pragma once

#include "lib/base/util.h"

#define IDENTITY_GROUPS_MAX 1024
#define CALLER_HAS_EXITED "the process that connected has exited; connect again"

struct identity {
    uint32_t uid, gid;
    uint32_t acts_as_owner; /* root with its capabilities: each grant is used as its owner */
    uint32_t group_count;
    gid_t groups[IDENTITY_GROUPS_MAX];
};
