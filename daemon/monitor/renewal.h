/* A renewal executes the installed tooljaild in this very process, so that the kept children, which
 * die with their parent, live on under a new release. loop.c says when. */
#pragma once

#include "lib/base/error.h"

/* Remembers `argv`. Returns 1 if this monitor has taken over from another, and 0 if it is the
 * first.
 */
int renewal_resume(char **argv, struct error *err);

/* Starts the installed `tooljaild --check` with this one's arguments, and returns its pidfd. */
int renewal_start_check(struct error *err);

/* For when there is neither a server nor a loader. Returns only if it fails. */
void renewal_execute(struct error *err);
