/* User namespaces that id-map mounts. Only a stage's clerk ever runs in one. */
#pragma once

#include "lib/base/error.h"

/* The files of `uid` and `gid` are shown as those of `shown_uid` and `shown_gid`. */
struct idmap {
    uid_t uid, shown_uid;
    gid_t gid, shown_gid;
    /* Every other id is shown as itself; but with this, no other uid is mapped at all, so that no
     * capability reaches another user's files. */
    bool is_alone;
};

int idmap_open(int proc_fd, struct idmap map, struct error *err); /* returns a descriptor */
