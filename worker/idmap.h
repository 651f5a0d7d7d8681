/* User namespaces that serve only to id-map mounts. No process ever runs in one. */
#pragma once

#include "lib/base/error.h"

/* Shows the files of `uid` and `gid` as `own`'s, and every other id as itself. Returns a
 * descriptor. */
int idmap_open(int proc_fd, uid_t uid, gid_t gid, uid_t own, struct error *err);
