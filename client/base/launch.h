/* Starts the tooljaild that is installed beside this program. */
#pragma once

#include "lib/base/error.h"

/* As a child that shares stderr, serves `listener`, and stops at the end of the pipe `lifeline`.
 * Returns its pid. */
pid_t launch_embedded(int listener, int lifeline, struct error *err);

/* To outlast this process: as no child of it, in "/", with `log_fd` for stderr, and with no other
 * descriptor and hardly a variable of ours. Gives a pidfd, or -1 if it has ended already. */
int launch_detached(char *const *argv, int log_fd, int *ret_pidfd, struct error *err);
