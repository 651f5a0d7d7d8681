/* A rootless supervisor cannot become its caller. So it serves only a process that could do, and
 * sees, all that it can itself. That keeps its own jails out too. */
#pragma once

#include "lib/base/error.h"
#include "proto/identity.h"

int rootless_check_ids(struct identity *who, struct error *err); /* sets the gid of new files */
int rootless_check_view(int proc_fd, struct error *err);
